package native

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// governor holds a wall's limits.
type governor struct {
	guestPID int
	// group is nil where none can be made. Measure and signals then do its work.
	group cgroup.Group
	// inMemory are the folders whose files take memory.
	inMemory []string

	mu      sync.Mutex
	table   *procs.Table
	limits  backend.Limits
	hits    backend.Hits
	crowded bool
	stopped []int
}

func newGovernor(plan backend.Plan, guestPID int, who identity) (*governor, error) {
	g, uid := &governor{guestPID: guestPID, inMemory: []string{link.GuestDir}}, os.Geteuid()
	if who == asRemappedRoot {
		uid = unprivilegedID
	}
	for _, m := range plan.Mounts {
		if m.Kind == backend.Memory {
			g.inMemory = append(g.inMemory, m.Target)
		}
	}
	g.group, _ = cgroup.New(guestPID, uid)
	return g, g.Resize(plan.Limits)
}

func (g *governor) door() (cgroup.Door, error) {
	if g == nil || g.group == nil {
		return cgroup.Door{}, nil
	}
	return g.group.Door()
}

func (g *governor) capsCPU() bool { return g.group != nil && g.group.CapsCPU() }

func (g *governor) caveats() (caveats []string) {
	if g.group == nil {
		caveats = append(caveats, "no cgroup can be made here, so a watcher enforces the memory limit: "+
			"a burst can pass it for a moment, and the kernel's own memory and unmapped memfd files are not counted")
	}
	if !g.capsCPU() {
		caveats = append(caveats, "CPU has no limit, since that takes a cgroup with the cpu controller")
	}
	return caveats
}

func (g *governor) EnforcedBy() string {
	if g.group == nil {
		return backend.Watcher
	}
	return fmt.Sprint("cgroup v", g.group.Version())
}

func (g *governor) Cgroups() []string {
	if g.group == nil {
		return nil
	}
	return g.group.Dirs()
}

func (g *governor) Resize(limits backend.Limits) error {
	if limits.NeedCPUs && !g.capsCPU() {
		return hint.Wrap(errors.New("--cpus cannot be enforced: no cgroup with the cpu controller can be made here"),
			"drop --cpus, or run hutch in a systemd user session or as root")
	}
	if g.group != nil {
		if err := g.group.Set(cgroup.Limits{CPUs: limits.CPUs, Memory: limits.Memory, Pids: limits.Pids}); err != nil {
			return fmt.Errorf("set the limits: %w", err)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limits = limits
	return nil
}

func (g *governor) inside(path string) string {
	return fmt.Sprintf("/proc/%d/root%s", g.guestPID, path)
}

// Processes is empty once the guest has gone.
func (g *governor) Processes() *procs.Table {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.table == nil {
		g.table, _ = procs.Open(g.inside("/proc"))
	}
	return g.table
}

func (g *governor) Measure() backend.Usage {
	table, usage := g.Processes(), backend.Usage{Headroom: math.MaxInt64}
	usage.Processes, usage.CPU = table.List()
	for _, p := range usage.Processes {
		usage.CPU, usage.RSS, usage.VMS, usage.Threads = usage.CPU+p.CPU, usage.RSS+p.RSS, usage.VMS+p.VMS, usage.Threads+p.Threads
	}
	if g.group == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		usage.Headroom = g.enforceMemory(table, usage)
		g.enforcePids(table, usage)
	}
	return usage
}

// enforceMemory kills the largest processes until the rest fit, and returns the headroom.
func (g *governor) enforceMemory(table *procs.Table, usage backend.Usage) int64 {
	var files int64
	for _, dir := range g.inMemory {
		if info := new(unix.Statfs_t); unix.Statfs(g.inside(dir), info) == nil {
			files += int64(info.Blocks-info.Bfree) * info.Bsize
		}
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
		table.Signal(pid, syscall.SIGKILL)
		left += sizes[pid]
	}
	return max(left, 0)
}

// guestThreads is about the most that the guest has. They count towards RLIMIT_NPROC.
const guestThreads = 16

// enforcePids backs up the guest's soft RLIMIT_NPROC, which a process may raise.
func (g *governor) enforcePids(table *procs.Table, usage backend.Usage) {
	crowded := usage.Threads >= g.limits.Pids
	if crowded && !g.crowded {
		g.hits.Pids++
	}
	if g.crowded = crowded; usage.Threads > g.limits.Pids+guestThreads {
		g.hits.Pids++
		table.End(procs.Any, 0)
	}
}

func (g *governor) FullFolders() []string {
	return slices.DeleteFunc(slices.Clone(g.inMemory), func(dir string) bool {
		var info unix.Statfs_t
		return unix.Statfs(g.inside(dir), &info) != nil || info.Bavail > 0
	})
}

func (g *governor) Hits() backend.Hits {
	if g.group != nil {
		return backend.Hits(g.group.Hits())
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.hits
}

func (g *governor) Freeze(frozen bool) (err error) {
	if g.group != nil {
		return g.group.Freeze(frozen)
	}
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

// release follows the guest's death.
func (g *governor) release() {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.table == nil {
		g.table = &procs.Table{} // its pid may soon be another's
	}
	if g.table.Close(); g.group != nil {
		g.group.Remove()
	}
}
