//go:build slow && linux

package slow

import (
	"fmt"
	"strings"
	"testing"
)

// admitted is what deploy/admission.yaml wants in every pod's spec.
const admitted = `"automountServiceAccountToken": false, "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}`

func hutchdHasOnlyItsRights(t *testing.T, c *cluster) {
	for question, answer := range map[string]string{
		"create pods":                    "yes",
		"create pods --subresource=exec": "yes",
		"delete persistentvolumeclaims":  "yes",
		"create pods --namespace=hutch":  "no",
		"get secrets --namespace=hutch":  "no",
		"get secrets":                    "no",
		"delete networkpolicies":         "no",
		"list pods --all-namespaces":     "no",
		"create persistentvolumes":       "no",
	} {
		equal(t, "whether hutchd can "+question, c.try(t, strings.Fields("auth can-i --as "+serviceAccount+" "+question)...).stdout, answer)
	}

	// None of these pods is made: the API server only judges them.
	offer := func(spec, container string) result {
		return c.try(t, "run", "offered", "--as", serviceAccount, "--dry-run=server", "--image", c.image, "--override-type=strategic",
			"--overrides", fmt.Sprintf(`{"spec": {%s, %s "containers": [{%s "name": "offered"}]}}`, admitted, spec, container))
	}
	await(t, "a plain pod is admitted, and the policy holds", func() bool {
		return offer("", "").status == 0 && offer(`"hostPID": true,`, "").status != 0
	})
	for _, pod := range []struct{ spec, container, refusal string }{
		{`"hostNetwork": true,`, "", "shares no namespace"},
		{"", `"ports": [{"containerPort": 80, "hostPort": 80}],`, "or port"},
		{`"volumes": [{"name": "node", "hostPath": {"path": "/"}}],`, "", "mounts only"},
		{`"automountServiceAccountToken": true,`, "", "no token"},
		{"", `"securityContext": {"privileged": true},`, "not privileged"},
		{`"initContainers": [{"name": "first", "image": "any", "securityContext": {"privileged": true}}],`, "", "not privileged"},
		{"", `"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}},`, "capabilities"},
		{"", `"securityContext": {"seccompProfile": {"type": "Unconfined"}},`, "seccomp"},
	} {
		if r := offer(pod.spec, pod.container); r.status == 0 || !strings.Contains(r.stderr, pod.refusal) {
			t.Errorf("a pod with %s%s should be refused, but got status %d: %s", pod.spec, pod.container, r.status, r.stderr)
		}
	}
}
