package govern

import (
	"fmt"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/cgroup"
)

// Local is the Governor of a sandbox on this kernel. It has a cgroup of its own where one can be made. A nil one has no limits.
type Local struct {
	*Governor
	group cgroup.Group
}

// NewLocal puts the limits in force for the children of a guest, which runs as uid on the host. Release must follow, even if it fails.
func NewLocal(plan backend.Plan, sight Sight, guestPID, uid int) (*Local, error) {
	g := &Local{}
	var caps Caps
	if g.group, _ = cgroup.New(guestPID, uid); g.group != nil {
		caps = groupCaps{g.group}
	}
	g.Governor = New(plan, sight, caps)
	return g, g.Resize(plan.Limits)
}

// Door is empty without a cgroup.
func (g *Local) Door() (cgroup.Door, error) {
	if g == nil || g.group == nil {
		return cgroup.Door{}, nil
	}
	return g.group.Door()
}

// Cgroups implements backend.Governor.
func (g *Local) Cgroups() []string {
	if g.group == nil {
		return nil
	}
	return g.group.Dirs()
}

// Freeze implements backend.Governor.
func (g *Local) Freeze(frozen bool) error {
	if g.group != nil {
		return g.group.Freeze(frozen)
	}
	return g.Governor.Freeze(frozen)
}

// Release follows the guest's death.
func (g *Local) Release() {
	if g != nil && g.group != nil {
		g.group.Remove()
	}
}

type groupCaps struct{ cgroup.Group }

func (c groupCaps) Name() string       { return fmt.Sprint("cgroup v", c.Version()) }
func (c groupCaps) Hits() backend.Hits { return backend.Hits(c.Group.Hits()) }

func (c groupCaps) Set(limits backend.Limits) error {
	return c.Group.Set(cgroup.Limits{CPUs: limits.CPUs, Memory: limits.Memory, Pids: limits.Pids})
}
