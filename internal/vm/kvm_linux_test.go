package vm

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
)

func TestKVMMustReallyWork(t *testing.T) {
	shut := t.TempDir() + "/kvm"
	if err := os.WriteFile(shut, nil, 0); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ device, arch, processor, want string }{
		{os.DevNull, "amd64", "flags : fpu vmx sse", "<nil>"},
		{os.DevNull, "amd64", "flags : svm", "<nil>"},
		{os.DevNull, "arm64", "Features : fp", "<nil>"},
		{os.DevNull, "amd64", "flags : fpu svm_lock hypervisor", "nested virtualisation"},
		{shut + ".missing", "amd64", "flags : vmx", "load the kvm module"},
		{shut, "amd64", "flags : vmx", map[bool]string{true: "<nil>", false: `join the "kvm" group`}[os.Geteuid() == 0]},
	} {
		if err := checkKVM(c.device, c.arch, c.processor); !strings.Contains(fmt.Sprint(err, hint.Of(err)), c.want) {
			t.Errorf("%v: %v, %v", c, err, hint.Of(err))
		}
	}
}
