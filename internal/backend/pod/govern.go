package pod

import (
	"fmt"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// MemoryMargin lies between the limit that the watcher enforces and the container's.
// At the container's, a node kills every process, and not only the largest.
const MemoryMargin = 128 << 20

// governor is a watcher under the pod's own limits.
type governor struct {
	*govern.Governor
	remote  govern.Remote
	shape   Shape
	folders []string
	// inherits means that an earlier keeper may have left the processes frozen.
	inherits bool
	thawing  sync.Once

	// weighing guards what the volume held when it was last walked, and the most space that it has had since.
	weighing         sync.Mutex
	weight, mostFree int64
	weighed          time.Time
}

// EnforcedBy is not the Watcher, which would use RLIMIT_NPROC: that counts the threads of every sandbox on the node.
func (*governor) EnforcedBy() string { return "kubernetes" }

func (g *governor) Resize(limits backend.Limits) error {
	if limits.CPUs != g.shape.CPUs || limits.Memory != g.shape.Memory || limits.Disk != g.shape.Disk {
		return fmt.Errorf("resize the pod: %w", backend.ErrFixedSize)
	}
	limits.NeedCPUs = false // the node enforces them
	return g.Governor.Resize(limits)
}

func (g *governor) Hits() backend.Hits {
	watched, capped := g.Governor.Hits(), g.remote.Look(link.Look{Hits: true}).Hits
	return backend.Hits{Memory: watched.Memory + capped.Memory, Pids: watched.Pids + capped.Pids}
}

func (g *governor) Freeze(frozen bool) error {
	g.thawing.Do(func() {
		if g.inherits {
			g.Processes().SignalAll(func(p procs.Process) bool { return p.State == 'T' }, procs.Continue)
		}
	})
	return g.Governor.Freeze(frozen)
}

// RootBytes walks the volume, which many a storage class does not bound, but only when its disk has filled a good deal.
func (g *governor) RootBytes() int64 {
	const step, rest = 16 << 20, 2 * time.Second
	g.weighing.Lock()
	defer g.weighing.Unlock()
	space := g.remote.Space(Workspace)[0]
	g.mostFree = max(g.mostFree, space.Free)
	if space.Known && (g.weighed.IsZero() || g.mostFree-space.Free > step+g.weight/8 && time.Since(g.weighed) > rest) {
		if weight := g.remote.Look(link.Look{Weigh: g.folders}).Weight; weight > 0 {
			g.weight = weight
		}
		g.mostFree, g.weighed = space.Free, time.Now()
	}
	return g.weight
}
