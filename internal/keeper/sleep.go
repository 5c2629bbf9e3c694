package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/admit"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/pressure"
)

const (
	defaultIdle      = 15 * time.Minute
	defaultStopAfter = 2 * time.Hour
	// clockEvery is how often the machine's memory is looked at.
	clockEvery = 5 * time.Second
	// tidyAfter is how long after its last use a keeper gives its garbage back.
	tidyAfter = 2 * time.Second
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

func (r *resident) wake(c *control.Conn) error {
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
	err := r.admit(notify, abandoned)
	if err == nil && r.life == nil {
		err = r.begin(notify)
	} else if err == nil {
		if err = r.governor.Freeze(false); err == nil {
			r.tend()
			r.setAsleep(false)
		}
	}
	if nudge(r.rethink); err != nil {
		r.releaseSlot()
	}
	return err
}

func (r *resident) admit(notify func(string), abandoned func() bool) error {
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
		Dir: filepath.Join(r.host.Store.Dir, "slots", "awake"), Size: settings.Admission.Awake, Patience: settings.Admission.Wait.Duration,
		Owner: r.name, Doing: "awake", MakeRoom: r.sendIdlestToSleep, Abandoned: abandoned,
		Waiting: func(why string) {
			setQueued(why)
			notify(why)
		},
	}
	// Waking takes no more memory than it has.
	if memory := NewMonitor(settings); r.life == nil {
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
	return &pressure.Monitor{Thresholds: [3]float64{settings.Memory.Warning, settings.Memory.Critical, settings.Memory.Emergency}}
}

func (r *resident) sendIdlestToSleep(holders []string) bool {
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
	defer cancel()
	var idlest control.Status
	for _, name := range holders {
		var status control.Status
		err := control.Ask(ctx, r.host.Store.Folder(name), control.Request{Op: control.OpStatus}, nil, &status)
		if err == nil && status.State == control.Running && !status.IdleSince.IsZero() && (idlest.Name == "" || status.IdleSince.Before(idlest.IdleSince)) {
			idlest = status
		}
	}
	return idlest.Name != "" && control.Ask(ctx, r.host.Store.Folder(idlest.Name), control.Request{Op: control.OpSleep, IfIdle: true}, nil, nil) == nil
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
	if r.meter.working || r.gates.usedSince(r.meter.lastAt) {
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
	if r.idleSince().IsZero() || r.asleep {
		return errNotIdle
	}
	return r.sleep()
}

// sleep needs r.turn.
func (r *resident) sleep() error {
	if r.life == nil || r.ctx.Err() != nil {
		return control.ErrNoKeeper
	}
	if r.asleep {
		return nil
	}
	if err := r.governor.Freeze(true); err != nil {
		return fmt.Errorf("put %s to sleep: %w", r.name, err)
	}
	r.rest()
	r.catchUp()
	r.setAsleep(true)
	r.releaseSlot()
	nudge(r.rethink)
	return nil
}

// keepTime restarts processes, sleeps, stops and sheds load when each is due. It returns when the sandbox must stop.
func (r *resident) keepTime() {
	memory, level := new(pressure.Monitor), pressure.Normal
	memory.Subscribe(func(now pressure.Level) {
		if level = now; now >= pressure.Warning {
			debug.FreeOSMemory()
		}
	})
	var looked, tidied time.Time
	for timer := time.NewTimer(clockEvery); ; {
		select {
		case <-r.ctx.Done():
			return
		case <-r.rethink:
			timer.Reset(quickestLook) // not at once: whoever woke it is waiting
			continue
		case <-timer.C:
		}
		if time.Since(looked) >= clockEvery {
			looked = time.Now()
			settings, _ := config.Load(r.host.ConfigFile())
			memory.Thresholds = NewMonitor(settings).Thresholds
			memory.Observe(pressure.InUse())
		}
		if since := r.idleSince(); since.After(tidied) && time.Since(since) >= tidyAfter {
			tidied = time.Now()
			debug.FreeOSMemory()
		}
		next := quickestLook * 4
		if r.turn.TryLock() {
			next = r.doWhatIsDue(level)
			r.turn.Unlock()
		}
		timer.Reset(next)
	}
}

// doWhatIsDue needs r.turn. It returns when to call it again.
func (r *resident) doWhatIsDue(level pressure.Level) time.Duration {
	if r.life == nil {
		return clockEvery
	}
	idle, stopAfter := cmp.Or(r.spec.Policy.Idle, defaultIdle), cmp.Or(r.spec.Policy.StopAfter, defaultStopAfter)
	since := r.idleSince()
	switch {
	case r.asleep && level >= pressure.Critical, !since.IsZero() && level >= pressure.Emergency:
		r.quit(fmt.Errorf("it was idle, and the machine's memory was at the level %v", level))
	case r.asleep && stopAfter > 0 && time.Since(r.changed) >= stopAfter:
		r.quit(plannedStop{fmt.Errorf("it slept for %v", stopAfter)})
	case r.asleep:
		if r.watched() {
			_ = r.governor.Freeze(true)
			r.governor.Measure()
			r.checkDisk()
		}
		if stopAfter > 0 {
			return min(clockEvery, stopAfter-time.Since(r.changed))
		}
	case idle > 0 && !since.IsZero() && time.Since(since) >= idle && r.sleep() == nil:
	default:
		return min(pulseEvery, r.restartDue())
	}
	return clockEvery
}
