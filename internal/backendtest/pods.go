package backendtest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/testkit"
)

// Pods names a cluster's images. The cluster is that of KUBECONFIG.
type Pods struct {
	// Image has busybox, and the probe at /probe: no project can bring it.
	Image, GuestImage, Namespace string
}

const podProbe = "/probe"

func (p Pods) newSuite(t *testing.T) suite {
	t.Setenv(pod.ClerkVariable, testkit.Build(t, "cmd/hutchd", false))
	s := suite{backend: "kubernetes:" + p.Image, path: testkit.TempDir(t), state: testkit.TempDir(t)}
	testkit.Write(t, filepath.Join(s.state, "config.toml"),
		fmt.Sprintf("[kubernetes]\nnamespace = %q\nguest-image = %q\nqueue = \"5m\"\npatience = \"10m\"\n", p.Namespace, p.GuestImage))
	return s
}

// Run is the suite, for a backend that has no file of the host's.
func (p Pods) Run(t *testing.T) { p.newSuite(t).run(t) }

func (s suite) inPod() bool { return strings.HasPrefix(s.backend, "kubernetes:") }

// forPods takes out the checks that need a project, and puts in those that show the same without one.
func forPods(group string, checks []check) []check {
	switch group {
	case "commands":
		return append(slices.DeleteFunc(slices.Clone(checks), func(c check) bool {
			return c.name == "BackgroundProcessesEndWithTheCommand" || c.name == "SameUserAndFolder"
		}), check{"SameUserAndFolderOnEveryMachine", func(t *testing.T, f *fixture) { equal(t, f.can(defaults, "whoami"), "1000 1000 /workspace\n") }})
	case "files":
		return podFileChecks
	case "network":
		return append(slices.Clone(checks), check{"NoDeviceIsUpAndRootCannotChangeThat", func(t *testing.T, f *fixture) {
			// CAP_NET_ADMIN and CAP_NET_RAW would be 3000.
			contains(t, f.script(hutch.Policy{User: "root"}, "cat /proc/self/status; ip -o link show up | wc -l"), "CapBnd:\t00000000000000cb\n", "NoNewPrivs:\t1\n", "\n1\n")
		}})
	}
	return checks
}

// script requires a shell's to succeed. It spares a pod for each step.
func (f *fixture) script(p hutch.Policy, script string) string {
	f.t.Helper()
	var out strings.Builder
	result, err := f.client.Run(f.t.Context(), f.policy(p), hutch.Command{Args: []string{"sh", "-exc", script}, Stdout: &out, Stderr: os.Stderr})
	if err != nil || result.Status != 0 {
		f.t.Fatalf("the script should work: %v, status %d: %s", err, result.Status, &out)
	}
	return out.String()
}

var podFileChecks = []check{
	{"NothingOfTheHostCanBeShared", func(t *testing.T, f *fixture) {
		path := f.write("notes", "mine")
		for _, p := range []hutch.Policy{
			{Workspace: "live"}, {Workspace: "copy"}, {Workspace: "readonly"}, {Checkpoint: true}, {ReadOnly: []string{path}}, {ReadWrite: []string{path}},
			{Trace: true}, {Services: []string{"redis"}},
		} {
			f.refuses(p, "cannot enforce")
		}
		f.refuses(hutch.Policy{Dir: f.project}, "no project")
		equal(t, f.script(defaults, "test ! -e "+path+"; echo own >notes; cat notes"), "own\n")
	}},
	{"ARunWritesOnlyItsOwnFoldersAndKeepsNothing", func(_ *testing.T, f *fixture) {
		const own = "for dir in ~ /workspace /tmp /var/tmp /dev/shm; do test ! -e $dir/made; touch $dir/made; done; "
		f.script(defaults, own+"for dir in /etc /run/hutch /.hutch; do if touch $dir/made; then exit 1; fi; done")
		f.script(hutch.Policy{User: "root"}, own+"touch /etc/made; if touch /.hutch/made; then exit 1; fi")
	}},
	{"NothingLeadsToTheClusterOrTheDoor", func(t *testing.T, f *fixture) {
		out := f.script(hutch.Policy{User: "root"}, "test ! -e /var/run/secrets; test ! -e "+pod.DoorDir+"; env; cat /proc/[0-9]*/cmdline")
		contains(t, out, "HOME=", pod.Entry+"\x00"+pod.RoleGuest)
		equal(t, strings.Contains(out, "KUBERNETES_") || strings.Contains(out, pod.Entry+"\x00"+pod.RoleDoor), false)
	}},
}
