package native

import (
	"fmt"
	"os"
	"sync"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// governor holds a wall's limits.
type governor struct {
	*govern.Governor
	sight *sight
	// group is nil where none can be made.
	group cgroup.Group
}

func newGovernor(plan backend.Plan, guestPID int, who identity) (*governor, error) {
	g, uid := &governor{sight: &sight{guestPID: guestPID}}, os.Geteuid()
	if who == asRemappedRoot {
		uid = unprivilegedID
	}
	var caps govern.Caps
	if g.group, _ = cgroup.New(guestPID, uid); g.group != nil {
		caps = groupCaps{g.group}
	}
	g.Governor = govern.New(plan, g.sight, caps)
	return g, g.Resize(plan.Limits)
}

func (g *governor) door() (cgroup.Door, error) {
	if g == nil || g.group == nil {
		return cgroup.Door{}, nil
	}
	return g.group.Door()
}

func (g *governor) Cgroups() []string {
	if g.group == nil {
		return nil
	}
	return g.group.Dirs()
}

func (g *governor) Freeze(frozen bool) error {
	if g.group != nil {
		return g.group.Freeze(frozen)
	}
	return g.Governor.Freeze(frozen)
}

// release follows the guest's death.
func (g *governor) release() {
	if g == nil {
		return
	}
	g.sight.opening.Do(func() {}) // its pid may soon be another's
	if g.sight.proc.Close(); g.group != nil {
		g.group.Remove()
	}
}

type groupCaps struct{ cgroup.Group }

func (c groupCaps) Name() string       { return fmt.Sprint("cgroup v", c.Version()) }
func (c groupCaps) Hits() backend.Hits { return backend.Hits(c.Group.Hits()) }

func (c groupCaps) Set(limits backend.Limits) error {
	return c.Group.Set(cgroup.Limits{CPUs: limits.CPUs, Memory: limits.Memory, Pids: limits.Pids})
}

// sight looks in from outside, and asks the guest nothing.
type sight struct {
	guestPID int
	opening  sync.Once
	proc     procs.Mount
}

func (s *sight) inside(path string) string { return fmt.Sprintf("/proc/%d/root%s", s.guestPID, path) }

// Processes is empty once the guest has gone.
func (s *sight) Processes() *procs.Table {
	s.opening.Do(func() { s.proc, _ = procs.Open(s.inside("/proc")) })
	return &procs.Table{Source: s.proc}
}

func (s *sight) Space(dirs ...string) []link.Space {
	spaces := make([]link.Space, len(dirs))
	for i, dir := range dirs {
		spaces[i].Used, spaces[i].Free, spaces[i].Known = procs.Space(s.inside(dir))
	}
	return spaces
}
