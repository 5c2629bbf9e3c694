package backendtest

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func TestNative(t *testing.T) { Run(t, "native") }

func TestLandlock(t *testing.T) {
	git := testkit.Require(t, "git", "install git")
	if !testkit.IsElsewhere() {
		Run(t, "landlock", git)
		return
	}
	client := suite{state: testkit.TempDir(t)}.newFixture(t).client
	explained, err := client.Explain(t.Context(), hutch.Policy{Workspace: "private"})
	testkit.Check(t, err)
	equal(t, explained.Backend, "landlock")
	Run(t, "auto", git)
}

func landlockElsewhere(t *testing.T) (dir string, command []string) {
	return testkit.Portable(t, "TestLandlock", "cmd/hutch", "internal/backendtest/probe")
}

func passed(t *testing.T, out string) {
	t.Helper()
	if !strings.Contains(out, "--- PASS: TestLandlock/network/") || !strings.Contains(out, "--- PASS: TestLandlock ") {
		t.Error(regexp.MustCompile(`(?m)^ *(=== RUN|--- PASS).*\n`).ReplaceAllString(out, ""))
	}
}

// Version 2 is the oldest, where seccomp stands in for the most.
func TestLandlockWithoutUserNamespaces(t *testing.T) {
	for _, abi := range []string{"", "2"} {
		t.Run("abi="+abi, func(t *testing.T) {
			t.Setenv("HUTCH_LANDLOCK_ABI", abi)
			_, tests := landlockElsewhere(t)
			command := append(testkit.WithoutUserNamespaces(t), tests...)
			out, _ := exec.Command(command[0], command[1:]...).CombinedOutput()
			passed(t, string(out))
		})
	}
}

func TestLandlockInADefaultDockerContainer(t *testing.T) {
	t.Setenv("SANDBOX_CLI", "docker")
	engine := testkit.RequireEngine(t)
	dir, tests := landlockElsewhere(t)
	passed(t, engine.Do(slices.Concat(engine.Default("--volume="+dir+":"+dir+":ro"), []string{"sh", "-c", `"$@" 2>&1 || true`, "-"}, tests)...))
}

func pushed(t *testing.T) string {
	return testkit.ServeRegistry(t, false).Push("busybox:1", testkit.Image(t, v1.Config{}, testkit.Busybox(t)))
}

func TestNativeOnAnImage(t *testing.T) { Run(t, "native:"+pushed(t)) }

func TestImage(t *testing.T) {
	engine := testkit.RequireEngine(t)
	Run(t, "image:"+pushed(t), engine.Program)
}

func TestContainer(t *testing.T) {
	engine, shared := testkit.RequireEngine(t), testkit.TempDir(t)
	t.Setenv("TMPDIR", shared) // and so each check's project
	Run(t, "container:"+engine.Container("--volume="+shared+":"+shared, fmt.Sprintf("--user=%d:%d", os.Getuid(), os.Getgid())), engine.Program)
}

func TestQEMU(t *testing.T) { Run(t, "qemu:"+pushed(t), testkit.RequireQEMU(t)...) }
