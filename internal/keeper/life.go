package keeper

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

// life is a sandbox from its start to its stop, with all that runs beside it.
type life struct {
	*sandbox
	// ctx ends, with the cause that fail gives, when the sandbox must.
	ctx  context.Context
	fail context.CancelCauseFunc
	// running also ends when it does so by itself.
	running    context.Context
	ended      context.CancelFunc
	background sync.WaitGroup
	atTerminal bool

	// hasWork means that the plan's work has a folder. began is zero until commands can start.
	hasWork   bool
	began     time.Time
	fileClock int64
	watcher   *watcher
	// rest ends what tend has begun. It is nil while the sandbox sleeps.
	rest  func()
	meter meter
	// use is called for each connection to a published port, and its result when that closes.
	use func() (done func(), err error)

	// amending is held while a run's rules change.
	amending sync.Mutex

	mu sync.Mutex
	// current is the plan as last revised, and limits are those in force.
	current   *plan
	limits    policy.Limits
	processes []*process
	// ports are the doors of -p, and passing the others, by their port inside.
	ports   map[policy.Port]*door
	passing map[uint16]*door
	// listening are the ports that have a server inside. noted has the host's port, or 0, of the last event for each.
	listening []uint16
	noted     map[uint16]uint16
	callbacks map[uint16]*callback
	// pages are the times of the last URLs that were shown.
	pages []time.Time
	heard []byte
	// visited means that a callback has arrived.
	visited bool
	// audience are the clients that a person may be watching.
	audience []*control.Conn
}

func newLife(ctx context.Context, p *plan, log *store.EventLog, notify func(string), atTerminal bool) *life {
	l := &life{sandbox: &sandbox{plan: p, log: log, notify: notify}, atTerminal: atTerminal, current: p, limits: p.limits}
	l.ctx, l.fail = context.WithCancelCause(ctx)
	l.running, l.ended = context.WithCancel(l.ctx)
	l.use = func() (func(), error) { return func() {}, nil }
	l.passing, l.noted, l.callbacks = map[uint16]*door{}, map[uint16]uint16{}, map[uint16]*callback{}
	l.recorder = &recorder{sandbox: p.name, log: log, fail: l.fail, alert: l.alert, masks: l.masks}
	if l.mask(p.revealed); p.login != nil {
		p.login.FromUser, p.login.Notify = l.cameFromUser, l.alert
	}
	return l
}

// alert tells whoever is watching, now.
func (l *life) alert(text string) {
	if text = l.masks().Text(text); !l.plan.lasting {
		l.notify(text)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.audience {
		go func() { _ = c.SendBytes(control.TypeAlert, []byte(text)) }()
	}
}

// watchedBy adds a client to the audience, until the result is called.
func (l *life) watchedBy(c *control.Conn) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.audience = append(l.audience, c)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.audience = slices.DeleteFunc(l.audience, func(other *control.Conn) bool { return other == c })
	}
}

// open starts the sandbox, after beginWork. close must follow, even if it fails.
func (l *life) open() (err error) {
	p := l.plan
	if l.watcher, err = p.newWatcher(); err != nil {
		return err
	}
	var notices []string
	healthy := l.startServices()
	if err := healthy(l.start(l.ctx, func() (files []link.File, err error) {
		filled := l.fillWorkAside()
		l.beginMeter()
		files, notices, err = l.prepareOutside(l.atTerminal)
		return files, cmp.Or(<-filled, err)
	})); err != nil {
		return err
	}
	if !p.gated {
		notices = p.backend.Caveats(p.backendPlan())
	}
	published, err := l.publish(p.ports)
	if err != nil {
		return err
	}
	for _, notice := range slices.Concat(p.notices, notices, published) {
		l.notify(notice)
	}
	if wall, covers := l.wall.(backend.Coverer); covers {
		l.background.Go(func() {
			// Once the sandbox has ended, a cover that fails means only that.
			if err := l.watcher.run(l.running, wall, l.isEmpty); err != nil && l.running.Err() == nil {
				l.fail(err)
			}
		})
	}
	l.background.Go(l.sweep)
	l.tend()
	l.began, l.fileClock = time.Now(), snapshot.Now()
	return nil
}

// tend begins what only an awake sandbox needs.
func (l *life) tend() {
	awake, cancel := context.WithCancel(l.running)
	var tending sync.WaitGroup
	if l.hasWork && l.plan.task == nil {
		tending.Go(func() { l.plan.work.Follow(awake) })
	}
	if l.governor != nil {
		tending.Go(func() { l.measure(awake) })
		tending.Go(func() { l.watchDisk(awake) })
	}
	if l.gate != nil && l.plan.walled && l.plan.serves == nil {
		tending.Go(func() { l.watchGuest(awake) })
	}
	l.watcher.setAsleep(false)
	l.rest = func() {
		l.watcher.setAsleep(true)
		cancel()
		tending.Wait()
		l.rest = nil
	}
}

const sweepEvery = 5 * time.Minute

// sweep removes what killed keepers have left, now and every few minutes.
func (l *life) sweep() {
	for {
		if l.plan.host.Store.Sweep(); l.governor != nil && len(l.governor.Cgroups()) > 0 {
			cgroup.Sweep()
		}
		if !pause(l.running, sweepEvery) {
			return
		}
	}
}

// close returns once nothing runs inside, or beside it.
func (l *life) close() error {
	l.ended()
	_, _ = l.publish(nil)
	l.tendDoors()
	if l.stop(); l.rest != nil {
		l.rest()
	}
	l.stopServices()
	l.background.Wait()
	if l.watcher == nil {
		return nil
	}
	defer l.watcher.close()
	// With the sandbox gone, nothing can change behind this last look.
	return l.watcher.check(nil)
}

// pause reports whether ctx is still going after a while.
func pause(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
