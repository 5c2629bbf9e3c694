package keeper

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/admit"
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/store"
)

// use wakes the sandbox, and keeps it from falling asleep until done is called. c may be nil.
func (r *resident) use(c *control.Conn) (done func(), err error) {
	count := func(change int) {
		r.state.Lock()
		defer r.state.Unlock()
		if r.uses += change; r.life != nil {
			r.mu.Lock()
			r.meter.lastActive = time.Now()
			r.mu.Unlock()
		}
	}
	count(1)
	if err := r.wake(c); err != nil {
		count(-1)
		r.quitIfUnstarted(err)
		return nil, err
	}
	return sync.OnceFunc(func() { count(-1) }), nil
}

// takeTurn gives up if the sandbox is stopping: a stop holds the turn while it waits for its processes.
func (r *resident) takeTurn() bool {
	for !r.turn.TryLock() {
		if !pause(r.ctx, time.Millisecond) {
			return false
		}
	}
	return true
}

// thawed lets a sleeping sandbox run for as long as do takes, which needs no slot.
func (r *resident) thawed(do func()) {
	if !r.takeTurn() {
		return
	}
	if !r.asleep || r.ctx.Err() != nil {
		r.turn.Unlock()
		do()
		return
	}
	defer r.turn.Unlock()
	_ = r.loaded(func() error {
		_ = r.governor.Freeze(false)
		do()
		return r.governor.Freeze(true)
	})
}

func (r *resident) wake(c *control.Conn) error {
	arrived := time.Now()
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.ctx.Err() != nil {
		return control.ErrNoKeeper
	}
	if r.life != nil && !r.asleep {
		return nil
	}
	notify, abandoned := func(string) {}, func() bool { return false }
	if c != nil {
		notify, abandoned = c.Notify, c.Gone
	}
	err := r.admit(arrived, notify, abandoned)
	if err == nil && r.life == nil {
		err = r.begin(notify)
	} else if err == nil {
		stowed := r.isSaved()
		if err = r.unstow(); err == nil {
			if stowed {
				_, _ = r.regate() // a secret's file may have changed
			}
			// Under cgroups v1, a guest that was killed in its sleep dies only now.
			if err = r.freeze(false); !stowed && r.isStopping() {
				err = control.ErrNoKeeper
			}
		}
		if err == nil {
			r.tend()
			r.setAsleep(false)
		}
	}
	if nudge(r.rethink); err != nil {
		r.releaseSlot()
	}
	return err
}

func (r *resident) admit(arrived time.Time, notify func(string), abandoned func() bool) error {
	settings, err := config.Load(r.host.ConfigFile())
	if err != nil {
		return err
	}
	setQueued := func(why string) {
		r.state.Lock()
		defer r.state.Unlock()
		r.queued = why
	}
	defer setQueued("")
	queue := admit.Queue{
		Dir: filepath.Join(r.host.Store.Root(), "slots", "awake"), Size: settings.Admission.Awake, Patience: settings.Admission.Wait.Duration,
		Owner: r.name, Member: r.host.Store.MemberID(), Since: arrived, Doing: "awake", MakeRoom: r.sendIdlestToSleep, Abandoned: abandoned,
		Waiting: func(why string) {
			setQueued(why)
			notify(why)
		},
	}
	// One that is only frozen takes no more memory than it has.
	if memory := NewMonitor(settings); r.life == nil || r.isSaved() {
		queue.Held = func() string {
			if level := memory.Observe(pressure.InUse()); level >= pressure.Critical {
				return "the machine's memory is at the level " + level.String()
			}
			return ""
		}
	}
	r.slot, err = queue.Wait(r.ctx)
	return err
}

// NewMonitor returns one with the user's thresholds.
func NewMonitor(settings config.Config) *pressure.Monitor {
	return &pressure.Monitor{Thresholds: [3]float64{settings.Pressure.Warning, settings.Pressure.Critical, settings.Pressure.Emergency}}
}

func (r *resident) sendIdlestToSleep(holders []admit.Holder) bool {
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
	defer cancel()
	type idler struct {
		folder store.Folder
		since  time.Time
	}
	var idle []idler
	for _, holder := range holders {
		var status control.Status
		folder := r.host.Store.Member(holder.Member).Folder(holder.Name)
		err := control.Ask(ctx, folder, control.Request{Op: control.OpStatus}, nil, &status)
		if err == nil && status.State == control.Running && !status.IdleSince.IsZero() {
			idle = append(idle, idler{folder, status.IdleSince})
		}
	}
	slices.SortFunc(idle, func(a, b idler) int { return a.since.Compare(b.since) })
	return slices.ContainsFunc(idle, func(i idler) bool {
		return control.Ask(ctx, i.folder, control.Request{Op: control.OpSleep, IfIdle: true}, nil, nil) == nil
	})
}

func (r *resident) releaseSlot() {
	if r.slot != nil {
		r.slot.Close()
		r.slot = nil
	}
}

func (r *resident) setAsleep(asleep bool) {
	r.state.Lock()
	defer r.state.Unlock()
	r.asleep, r.changed = asleep, time.Now()
}

// idleSince is zero while the sandbox is in use or at work, or has yet to start.
func (r *resident) idleSince() time.Time {
	r.state.Lock()
	defer r.state.Unlock()
	if r.life == nil || r.uses > 0 {
		return time.Time{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.meter.working || r.gate.UsedSince(r.meter.lastAt) {
		return time.Time{}
	}
	return r.meter.lastActive
}

var errNotIdle = errors.New("it is not idle")

// sleepIfIdle never waits for its turn: two keepers that wake could be asking each other.
func (r *resident) sleepIfIdle() error {
	if !r.turn.TryLock() {
		return errNotIdle
	}
	defer r.turn.Unlock()
	if r.idleSince().IsZero() || r.asleep || r.current.policy.Idle < 0 {
		return errNotIdle
	}
	return r.sleep()
}

// sleep needs r.turn.
func (r *resident) sleep() error {
	if r.life != nil && r.ctx.Err() == nil && r.plan.inPod() {
		r.quit(errScaledToZero)
		return nil
	}
	return r.suspend()
}

// suspend keeps the processes. It needs r.turn.
func (r *resident) suspend() error {
	if r.life == nil || r.ctx.Err() != nil {
		return control.ErrNoKeeper
	}
	if r.asleep {
		return r.stow()
	}
	if err := r.freeze(true); err != nil {
		return fmt.Errorf("put %s to sleep: %w", r.name, err)
	}
	r.rest()
	r.catchUp()
	err := r.stow()
	r.sleepsEmpty = false
	r.setAsleep(true)
	r.releaseSlot()
	nudge(r.rethink)
	if wall, is := r.wall.(backend.Knocker); is {
		go r.wakeAtAKnock(wall)
	}
	return err
}

// wakeAtAKnock ends with this sleep, and at once if nothing listens.
func (r *resident) wakeAtAKnock(wall backend.Knocker) {
	since := func() time.Time {
		r.state.Lock()
		defer r.state.Unlock()
		return r.changed
	}
	r.mu.Lock()
	serves := len(r.listening) > 0 || len(r.current.ports) > 0
	r.mu.Unlock()
	for began := since(); serves && pause(r.ctx, 250*time.Millisecond) && since().Equal(began); {
		if !wall.Knocked() {
			continue
		}
		if done, err := r.use(nil); err == nil {
			done()
		}
	}
}
