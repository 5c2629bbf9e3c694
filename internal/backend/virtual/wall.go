package virtual

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/line"
	"github.com/hutch/hutch/internal/vm/share"
)

// wall is a machine that runs, or is saved.
type wall struct {
	opened
	*govern.Governor
	remote govern.Remote
	plan   backend.Plan
	spec   vm.Spec
	// bootID stands for the kernel and the initramfs.
	bootID  string
	files   *share.Server
	link    *stream
	guest   *link.Link
	capped  bool
	resumed bool
	// current is nil while there is no machine.
	current atomic.Pointer[connection]
	// failure is why a saved machine did not come back.
	failure atomic.Pointer[string]
	closing sync.Once

	// turn is held while the machine is saved or loaded, and for each request. It guards the rest.
	turn   sync.Mutex
	limits backend.Limits
	hits   backend.Hits
}

func (w *wall) connection() *connection { return w.current.Load() }

func (w *wall) attach(c *connection) {
	c.stream.Store(w.link)
	w.current.Store(c)
	go w.keepTime(c)
}

func (w *wall) Transport() link.Transport { return link.Transport{Stream: w.link} }

// UseLink implements backend.Linked.
func (w *wall) UseLink(l *link.Link) {
	w.guest = l
	w.remote.UseLink(l)
	w.link.use(w.connection().channel)
}

func (w *wall) LastWords() string {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	} else if c := w.connection(); c != nil {
		return c.lastWords()
	}
	return ""
}

// Cover implements backend.Coverer.
func (w *wall) Cover(m backend.Mount) error { return w.files.Cover(m) }

// RootBytes is what deleted files still take. The keeper finds the data disk in the sandbox's folder.
func (w *wall) RootBytes() int64 { return w.files.UnlinkedBytes() }

// ask needs w.turn. A saved machine has nothing to do.
func (w *wall) ask(request line.Request) error {
	c := w.connection()
	if c == nil {
		return nil
	}
	answer, err := c.askWithin(context.Background(), w.livePatience(), request)
	if err == nil {
		w.hits = answer.Hits
	}
	return err
}

// keepTime sets the machine's clock now and then, and as soon as the host has been suspended.
func (w *wall) keepTime(c *connection) {
	const lookEvery, setEvery = 2 * time.Second, 5 * time.Minute
	for set := time.Now(); w.now() != 0; {
		select {
		case <-c.broken:
			return
		case <-time.After(lookEvery):
		}
		// Only the clock on the wall goes on during a suspension.
		if passed := time.Since(set); passed > setEvery || (time.Since(set.Round(0))-passed).Abs() > time.Second {
			w.turn.Lock()
			set = time.Now()
			_ = w.ask(line.Request{Op: line.Look, Time: w.now()})
			w.turn.Unlock()
		}
	}
}

// Freeze implements backend.Governor.
func (w *wall) Freeze(frozen bool) error {
	if !w.capped && !w.Managed {
		return w.Governor.Freeze(frozen)
	}
	w.turn.Lock()
	defer w.turn.Unlock()
	return w.ask(line.Request{Op: map[bool]string{true: line.Freeze, false: line.Thaw}[frozen]})
}

// Resize implements backend.Governor.
func (w *wall) Resize(limits backend.Limits) error {
	if cpus, memory := w.sizeFor(limits); !w.fitness.Borrowed && (cpus > w.spec.CPUs || memory > w.spec.Memory || limits.Disk > w.plan.Most.Disk) {
		return fmt.Errorf("the machine is smaller than that: %w", backend.ErrFixedSize)
	}
	return w.Governor.Resize(limits)
}

// Close lets the init write the disk out first, if that is worth anything. What is saved stays.
func (w *wall) Close() error {
	w.closing.Do(func() {
		const stopPatience = 20 * time.Second
		w.link.Close()
		if c := w.connection(); c != nil {
			if w.Governor != nil && (w.spec.Lasting || w.fitness.Borrowed) {
				_, _ = c.askWithin(context.Background(), stopPatience, line.Request{Op: line.Stop})
			}
			c.close()
		}
		if w.spec.Program.Close(); w.files != nil {
			w.files.Close()
		}
	})
	return nil
}

// guestCaps are the cgroup that the init has made.
type guestCaps struct {
	*wall
	cpu bool
}

func (guestCaps) Name() string    { return "cgroup v2 in the machine" }
func (g guestCaps) CapsCPU() bool { return g.cpu }

func (g guestCaps) Set(limits backend.Limits) error {
	g.turn.Lock()
	defer g.turn.Unlock()
	err := g.ask(line.Request{Op: line.Limit, Limits: limits})
	if err == nil {
		g.limits = limits
	}
	return err
}

func (g guestCaps) Hits() backend.Hits {
	g.turn.Lock()
	defer g.turn.Unlock()
	_ = g.ask(line.Request{Op: line.Look})
	return g.hits
}
