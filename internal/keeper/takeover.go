package keeper

import (
	"errors"
	"maps"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/store"
)

// A wall that is backend.Adoptable runs on when its keeper is killed. So its state always has what the next keeper
// needs to adopt it, as that of a machine on disk has.

var (
	errSuperseded = errors.New("another keeper has taken it over")
	// errScaledToZero is how such a sandbox sleeps.
	errScaledToZero = plannedStop{errors.New("its pod was deleted as it fell asleep")}
)

// signalled is a reason to stop that concerns only the keeper.
type signalled struct{ error }

func (s *sandbox) adoptable() (backend.Adoptable, bool) {
	wall, is := s.wall.(backend.Adoptable)
	return wall, is
}

// outOfReach means that nothing can be seen of the sandbox, or asked of it, for now.
func (s *sandbox) outOfReach() bool {
	wall, is := s.adoptable()
	return is && !wall.InReach()
}

// leave makes the stop that follows end only the keeper's half.
func (s *sandbox) leave() {
	if wall, is := s.adoptable(); is {
		s.left = true
		wall.Leave()
	}
}

// leavesRunning reports whether the keeper should end without such a sandbox.
func (r *resident) leavesRunning(reason error) bool {
	_, is := r.adoptable()
	return is && (errors.Is(reason, errSuperseded) || errors.As(reason, new(signalled)) && r.life.ctx.Err() == nil)
}

// letGo writes the last state, in which the processes still run.
func (r *resident) letGo(reason error) {
	saved := *r.saved
	saved.Superseded = errors.Is(reason, errSuperseded)
	r.setSaved(&saved)
	_ = r.save("its pod runs on, but " + reason.Error()) // or else the one before will do
	r.leave()
}

// expectTakeOver comes before anything is saved. It needs r.turn.
func (r *resident) expectTakeOver() {
	wall, is := r.adoptable()
	if !is {
		return
	}
	r.noteStandIns()
	go func() {
		select {
		case <-wall.Superseded():
			r.quit(errSuperseded)
		case <-r.ctx.Done():
		}
	}()
	if !wall.Resumed() {
		return
	}
	// The state may be older than the last command.
	all, _ := r.governor.Processes().List()
	for _, p := range all {
		id := r.owner(p)
		r.state.Lock()
		if id < r.lastID+maxUnrecorded {
			r.lastID = max(r.lastID, id)
		}
		r.state.Unlock()
	}
}

// maxUnrecorded bounds how far a mark, which a process can forge, moves the next id.
const maxUnrecorded = 1 << 20

// noteStandIns reports whether the state should be saved again. It needs r.turn.
func (r *resident) noteStandIns() bool {
	wall, is := r.adoptable()
	if !is || r.saved != nil && maps.Equal(r.saved.StandIns, r.plan.standIns) {
		return false
	}
	r.setSaved(&store.Saved{Authority: r.authority.Export(), StandIns: maps.Clone(r.plan.standIns), Instance: wall.Instance()})
	return true
}
