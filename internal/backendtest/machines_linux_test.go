//go:build slow

package backendtest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/firecracker"
	"github.com/hutch/hutch/internal/vm/gondolin"
	"github.com/hutch/hutch/internal/vm/msb"
)

// These run wherever their monitors can:
//
//	go test -tags slow -timeout 2h ./internal/backendtest -run 'Firecracker|Gondolin|Microsandbox'

// onPath returns those of the programs that are there.
func onPath(names ...string) (programs []string) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			programs = append(programs, path)
		}
	}
	return programs
}

func requireMonitor(t *testing.T, monitor vm.Monitor) {
	t.Helper()
	find := func(name string) string { return append(onPath(name), "")[0] }
	if _, err := monitor.Check(t.Context(), vm.Host{Find: find, Cache: testkit.TempDir(t)}); err != nil {
		testkit.Missing(t, strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; "))
	}
}

func TestMicrosandbox(t *testing.T) {
	requireMonitor(t, msb.Monitor{})
	Run(t, "microsandbox:"+pushed(t), onPath("msb", "node")...)
}

func TestGondolin(t *testing.T) {
	requireMonitor(t, gondolin.Monitor{})
	// The checks have homes of their own, and no network over which to get the image again.
	cache, err := os.UserCacheDir()
	testkit.Check(t, err)
	store := cmp.Or(os.Getenv("GONDOLIN_IMAGE_STORE"), filepath.Join(cache, "gondolin", "images"))
	if images, _ := os.ReadDir(filepath.Join(store, "objects")); len(images) == 0 && os.Getenv("GONDOLIN_GUEST_DIR") == "" {
		testkit.Missing(t, "Gondolin's image; `gondolin exec -- true` downloads it")
	}
	t.Setenv("GONDOLIN_IMAGE_STORE", store)
	Run(t, "gondolin:"+gondolin.Argument, onPath("gondolin", "node", "qemu-system-x86_64", "qemu-system-aarch64")...)
}

func TestFirecracker(t *testing.T) {
	requireMonitor(t, firecracker.Monitor{})
	testkit.Kernel(t)
	Run(t, "firecracker:"+pushed(t), onPath("firecracker", "jailer")...)
}
