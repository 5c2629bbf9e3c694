// Package govern holds a sandbox to its limits: with the caps that its backend has, and otherwise by watching.
package govern

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// Caps are a kernel's limits on one sandbox.
type Caps interface {
	Name() string
	CapsCPU() bool
	Set(backend.Limits) error
	Hits() backend.Hits
}

// Sight is how a sandbox is looked into.
type Sight interface {
	Processes() *procs.Table
	// Space returns one for each folder.
	Space(dirs ...string) []link.Space
}

// Governor implements backend.Governor.
type Governor struct {
	Sight
	// caps is nil where there are none. Measure then does their work.
	caps Caps
	// inMemory are the folders whose files take memory.
	inMemory []string

	mu      sync.Mutex
	limits  backend.Limits
	hits    backend.Hits
	crowded bool
	stopped []int
}

// New does not set the caps. caps may be nil.
func New(plan backend.Plan, sight Sight, caps Caps) *Governor {
	g := &Governor{Sight: sight, caps: caps, limits: plan.Limits, inMemory: []string{link.GuestDir}}
	for _, m := range plan.Mounts {
		if m.Kind == backend.Memory {
			g.inMemory = append(g.inMemory, m.Target)
		}
	}
	return g
}

func (g *Governor) capsCPU() bool { return g.caps != nil && g.caps.CapsCPU() }

// Caveats say which limits are soft, or absent.
func (g *Governor) Caveats() (caveats []string) {
	if g.caps == nil {
		caveats = append(caveats, "no cgroup can be made here, so a watcher enforces the memory limit: "+
			"a burst can pass it for a moment, and the kernel's own memory and unmapped memfd files are not counted")
	}
	if !g.capsCPU() {
		caveats = append(caveats, "CPU has no limit, since that takes a cgroup with the cpu controller")
	}
	return caveats
}

// EnforcedBy names the caps.
func (g *Governor) EnforcedBy() string {
	switch {
	case g.caps != nil:
		return g.caps.Name()
	case g.inForce().Memory == 0:
		return "its owner"
	}
	return backend.Watcher
}

// Cgroups has none of hutch's own.
func (*Governor) Cgroups() []string { return nil }

// Check refuses limits that cannot be enforced.
func (g *Governor) Check(limits backend.Limits) error {
	if limits.NeedCPUs && !g.capsCPU() {
		return hint.Wrap(errors.New("--cpus cannot be enforced: no cgroup with the cpu controller can be made here"),
			"drop --cpus, or run hutch in a systemd user session or as root")
	}
	return nil
}

// Resize puts limits in force.
func (g *Governor) Resize(limits backend.Limits) error {
	if err := g.Check(limits); err != nil {
		return err
	}
	if g.caps != nil {
		if err := g.caps.Set(limits); err != nil {
			return fmt.Errorf("set the limits: %w", err)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	return nil
}

func (g *Governor) inForce() backend.Limits {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.limits
}

// Measure also enforces what no caps do.
func (g *Governor) Measure() backend.Usage {
	table, usage := g.Processes(), backend.Usage{Headroom: math.MaxInt64}
	usage.Processes, usage.CPU = table.List()
	for _, p := range usage.Processes {
		usage.CPU, usage.RSS, usage.VMS, usage.Threads = usage.CPU+p.CPU, usage.RSS+p.RSS, usage.VMS+p.VMS, usage.Threads+p.Threads
	}
	if g.caps == nil && g.inForce().Memory > 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		usage.Headroom = g.enforceMemory(table, usage)
		g.enforcePids(table, usage)
	}
	return usage
}

// enforceMemory kills the largest processes until the rest fit, and returns the headroom.
func (g *Governor) enforceMemory(table *procs.Table, usage backend.Usage) int64 {
	var files int64
	for _, space := range g.Space(g.inMemory...) {
		files += space.Used
	}
	// RSS counts shared pages many times over, but is much quicker to read.
	if left := g.limits.Memory - usage.RSS - files; left >= 0 {
		return left
	}
	sizes := map[int]int64{}
	var allPrivate, allShared int64
	for _, p := range usage.Processes {
		private, shared := table.Memory(p)
		sizes[p.PID], allPrivate, allShared = private+shared, allPrivate+private, allShared+shared
	}
	left := g.limits.Memory - allPrivate - max(allShared, files)
	for _, pid := range slices.SortedFunc(maps.Keys(sizes), func(a, b int) int { return cmp.Compare(sizes[b], sizes[a]) }) {
		if left >= 0 || sizes[pid] == 0 {
			break
		}
		g.hits.Memory++
		table.Signal(syscall.SIGKILL, pid)
		left += sizes[pid]
	}
	return max(left, 0)
}

// guestThreads is about the most that the guest has. They count towards RLIMIT_NPROC.
const guestThreads = 16

// enforcePids backs up the guest's soft RLIMIT_NPROC, which a process may raise.
func (g *Governor) enforcePids(table *procs.Table, usage backend.Usage) {
	crowded := usage.Threads >= g.limits.Pids
	if crowded && !g.crowded {
		g.hits.Pids++
	}
	if g.crowded = crowded; usage.Threads > g.limits.Pids+guestThreads {
		g.hits.Pids++
		table.End(procs.Any, 0)
	}
}

// FullFolders names those in memory that have no room left.
func (g *Governor) FullFolders() (full []string) {
	for i, space := range g.Space(g.inMemory...) {
		if space.Known && space.Free == 0 {
			full = append(full, g.inMemory[i])
		}
	}
	return full
}

// Hits counts the caps' or the watcher's.
func (g *Governor) Hits() backend.Hits {
	if g.caps != nil {
		return g.caps.Hits()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hits
}

// Freeze goes by signals.
func (g *Governor) Freeze(frozen bool) (err error) {
	table := g.Processes()
	g.mu.Lock()
	defer g.mu.Unlock()
	if frozen {
		var more []int
		more, err = table.Stop()
		g.stopped = append(g.stopped, slices.DeleteFunc(more, func(pid int) bool { return slices.Contains(g.stopped, pid) })...)
	} else {
		table.Continue(g.stopped)
		g.stopped = nil
	}
	return err
}
