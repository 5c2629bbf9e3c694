package keeper

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/trust"
)

// A wall that is a backend.Saver sleeps on disk. Its keeper may then end, and the next one adopts its detached processes.

func (s *sandbox) isSaved() bool {
	wall, saves := s.wall.(backend.Saver)
	return saves && wall.IsSaved()
}

func (s *sandbox) resumed() bool {
	wall, resumes := s.wall.(interface{ Resumed() bool })
	return resumes && wall.Resumed()
}

// chooseAuthority keeps the one that sleeping processes trust.
func (s *sandbox) chooseAuthority() (err error) {
	if s.plan.saved == nil {
		s.authority, err = trust.NewAuthority()
	} else {
		s.authority, err = trust.ImportAuthority(s.plan.saved.Authority)
	}
	return err
}

// stow moves a frozen sandbox to disk, if its wall can. It needs r.turn.
func (r *resident) stow() error {
	wall, saves := r.wall.(backend.Saver)
	if !saves || wall.IsSaved() {
		return nil
	}
	err := wall.Save()
	if err == nil {
		r.setSaved(&store.Saved{Authority: r.authority.Export(), StandIns: maps.Clone(r.plan.standIns)})
	}
	return cmp.Or(err, r.save(""))
}

// unstow brings it back, still frozen. It needs r.turn.
func (r *resident) unstow() error {
	if !r.isSaved() {
		return nil
	}
	err := r.wall.(backend.Saver).Load()
	if !r.isSaved() {
		r.setSaved(nil)
		_ = r.save("") // the next keeper would find that nothing is saved
	}
	return err
}

func (r *resident) setSaved(saved *store.Saved) {
	r.state.Lock()
	defer r.state.Unlock()
	r.saved = saved
}

// loaded has the guest at hand for as long as do takes. It needs r.turn.
func (r *resident) loaded(do func() error) error {
	if !r.isSaved() {
		return do()
	}
	if err := r.unstow(); err != nil {
		return err
	}
	return cmp.Or(do(), r.stow())
}

// staysSaved reports whether the keeper should end without the sandbox.
func (r *resident) staysSaved(reason error) bool {
	return r.isSaved() && r.life.ctx.Err() == nil && !errors.As(reason, new(askedStop)) && (r.current.policy.StopAfter <= 0 || !errors.As(reason, new(plannedStop)))
}

// settleSaved returns the last state, as it is after a start that may have failed.
func (r *resident) settleSaved(l *life, last store.State, failure error) store.State {
	switch {
	case last.Saved == nil:
	case l.plan.inPod() && failure != nil:
		if l.resumed() {
			l.leave() // for the next try
		}
	case l.plan.inPod() && !l.resumed():
		last.Running = false
		last = last.Unsaved("its pod had ended")
	case l.resumed() && failure != nil:
		_ = l.wall.(backend.Saver).Save() // for the next try
	case !l.resumed() && (failure == nil || !r.folder.Has(store.Memory)):
		last.Running = false
		last = last.Unsaved("what was saved of its memory was lost")
		_ = errors.Join(r.folder.WriteState(last), os.RemoveAll(r.folder.Path(store.Memory))) // or else the next start will
	}
	return last
}

// adopt takes up the processes of a resumed sandbox, and lets them go on. It needs r.turn.
func (r *resident) adopt() error {
	r.mu.Lock()
	all := slices.Clone(r.processes)
	r.mu.Unlock()
	for _, p := range all {
		if p.adopted = p.runs(); !p.adopted {
			continue
		}
		var err error
		if p.Joined {
			err = r.startJoined(p, nil, true)
		} else {
			_, err = r.supervise(p, true)
		}
		if err != nil {
			p.adopted = false
			r.abandon(p, err)
		}
	}
	return cmp.Or(r.enforce(r.plan), r.freeze(false))
}

// abandon ends a process that cannot have what it was started with, such as a secret that has been removed since.
func (r *resident) abandon(p *process, why error) {
	r.governor.Processes().SignalAll(func(one procs.Process) bool { return r.owner(one) == p.ID }, syscall.SIGKILL)
	if p.Joined {
		r.drop(p)
	} else {
		r.recordEnd(p, link.Exit{Status: 128 + int(syscall.SIGKILL)}, why.Error(), false)
	}
}

// signalSaved reaches the processes of a sandbox that is on disk.
func (r *resident) signalSaved(id int, signal syscall.Signal) error {
	if !r.takeTurn() {
		return control.ErrNoKeeper
	}
	defer r.turn.Unlock()
	return r.loaded(func() error {
		if r.governor.Processes().SignalAll(func(p procs.Process) bool { return r.owner(p) == id }, cmp.Or(signal, syscall.SIGKILL)) == 0 {
			return NoProcess(r.name, id)
		}
		return nil
	})
}
