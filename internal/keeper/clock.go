package keeper

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/pressure"
)

const (
	defaultIdle      = 15 * time.Minute
	defaultStopAfter = 2 * time.Hour
	// clockEvery is how often the machine's memory is looked at.
	clockEvery = 5 * time.Second
	// tidyAfter is how long after its last use a keeper gives its garbage back. Its own looks leave more, which goes each tidyEvery.
	tidyAfter, tidyEvery = 2 * time.Second, 30 * time.Second
)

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
		if since := r.idleSince(); !since.IsZero() && time.Since(since) >= tidyAfter && (since.After(tidied) || time.Since(tidied) >= tidyEvery) {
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
	idle, stopAfter := cmp.Or(r.current.policy.Idle, defaultIdle), cmp.Or(r.current.policy.StopAfter, defaultStopAfter)
	since := r.idleSince()
	switch {
	case r.asleep && level >= pressure.Critical, !since.IsZero() && level >= pressure.Emergency:
		r.quit(fmt.Errorf("it was idle, and the machine's memory was at the level %v", level))
	case r.asleep && stopAfter > 0 && time.Since(r.changed) >= stopAfter:
		r.quit(plannedStop{fmt.Errorf("it slept for %v", stopAfter)})
	case r.asleep:
		if len(r.governor.Cgroups()) == 0 && !r.isSaved() && !r.sleepsEmpty {
			_ = r.freeze(true)
			// In this order: a command that ends in between may leave a process.
			commanded := r.hasCommand()
			r.sleepsEmpty = len(r.governor.Measure().Processes) == 0 && !commanded && len(r.plan.services) == 0
			r.checkDisk(true)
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
