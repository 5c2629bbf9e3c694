package cgroup

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// A file keeps a folder from being removed, as a process does a cgroup.
func TestRemoveOutwaitsAProcessThatIsSlowToDie(t *testing.T) {
	for version, group := range map[string]func(*os.File) Group{
		"v1": func(held *os.File) Group { return &v1{held: []*os.File{held}} },
		"v2": func(held *os.File) Group { return &v2{dir: held.Name(), held: held} },
	} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			held, err := makeHeld(filepath.Join(t.TempDir(), "group"))
			testkit.Check(t, err)
			process := testkit.Write(t, held.Name()+"/process", "")
			time.AfterFunc(1500*time.Millisecond, func() { _ = os.Remove(process) })
			group(held).Remove()
			if _, err := os.Stat(held.Name()); err == nil {
				t.Error("the cgroup is left")
			}
		})
	}
}
