//go:build slow

package backendtest

import (
	"cmp"
	"os"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// It runs on the cluster of KUBECONFIG. docs/kubernetes.md says how.
func TestKubernetes(t *testing.T) {
	pods := Pods{os.Getenv("HUTCH_TEST_POD_IMAGE"), os.Getenv("HUTCH_TEST_GUEST_IMAGE"), cmp.Or(os.Getenv("HUTCH_TEST_POD_NAMESPACE"), "hutch-sandboxes")}
	if pods.Image == "" || pods.GuestImage == "" {
		testkit.Missing(t, "a cluster; set KUBECONFIG, HUTCH_TEST_POD_IMAGE and HUTCH_TEST_GUEST_IMAGE")
	}
	t.Run("lasting", pods.RunLasting)
	pods.Run(t)
}
