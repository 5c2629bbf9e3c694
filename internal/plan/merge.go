package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/work"
)

// merge brings a Finished task's work into the plan's copy, or keeps it.
func (e *Engine) merge(n *node) {
	p, cause := n.Progress, context.Cause(n.ctx)
	if errors.Is(cause, errInterrupted) {
		e.keepCopies(n, true)
		return
	} else if errors.Is(cause, errOvertime) {
		cause = nil // it had finished in time
	}
	var err error
	if cause == nil && n.winner == nil {
		if err = e.reopen(n); err != nil && !hint.Is(err, hint.NotFound) && !errors.Is(err, errRefused) {
			e.fail(err)
			return
		}
	}
	if err = cmp.Or(cause, err); err == nil {
		if err = n.afford(n.winner.subtasks); err == nil {
			e.unlocked(func() { err = e.trunk.Join(n.winner.copy, n.winner.result) })
		}
	}
	if err != nil {
		switch p.State, p.Why, p.Subtasks = Failed, explain(err), nil; {
		case cause != nil:
			p.State = Cancelled
		case hint.Is(err, hint.Conflict):
			p.State, p.Why, p.Paths = Conflict, err.Error(), pathsOf(err)
		case e.trunk.Joining != nil: // half done, and so the next run's to finish
			e.keepCopies(n, true)
			e.fail(err)
			return
		}
		if kept := e.keepCopies(n, false); n.winner != nil {
			p.Copies = kept
		}
		e.set(n, p)
		return
	}

	others, winner := p.Copies[1:], n.winner
	if p.State, p.Subtasks, p.Copies = Merged, winner.subtasks, nil; len(p.Subtasks) == 0 {
		p.State = Done
	}
	if winner.key != n.ID {
		output, log, _ := Output(e.host, e.Name, winner.key)
		if p.Why = "kept " + winner.key; e.folder().keepOutput(n.ID, output, log) != nil {
			p.Why += ", but not its output"
		}
	}
	e.set(n, p)
	if len(p.Subtasks) > 0 {
		n.adopt(p.Subtasks, nil)
	}
	e.unlocked(func() { e.clearAway(n, others) })
}

// clearAway follows a merge. An attempt that lost can be brought back for seven days.
func (e *Engine) clearAway(n *node, others []string) {
	notices, err := e.trunk.Leave(n.winner.copy, n.winner.result)
	for _, a := range n.attempts {
		if a != n.winner && a.copy != nil {
			_, parkErr := a.copy.Park()
			err = cmp.Or(err, parkErr)
		}
		a.copy, a.result = nil, work.Result{}
	}
	for _, name := range others {
		if machine := e.host.Machine(n.ctx); work.IsWaiting(machine, name) {
			err = cmp.Or(err, work.Discard(machine, name))
		}
	}
	if err != nil {
		notices = append(notices, "a copy is left: "+err.Error())
	}
	for _, notice := range notices {
		e.notify(n.ID + ": " + notice)
	}
}

// discardLeftovers is clearAway for a run that was killed before it.
func (e *Engine) discardLeftovers(n *node) {
	machine := e.host.Machine(n.ctx)
	for number := range n.task.Attempts + 1 {
		name := strings.TrimSuffix(fmt.Sprint(e.Name, ".", n.ID, "@", number), "@0")
		if work.IsWaiting(machine, name) {
			_ = work.Discard(machine, name) // or else `hutch ls` shows it
		}
	}
}

var errRefused = errors.New("its sub-tasks are refused")

// reopen takes up the work that an earlier run has left Finished.
func (e *Engine) reopen(n *node) (err error) {
	a := &attempt{engine: e, node: n, key: strings.TrimPrefix(n.Copies[0], e.Name+".")}
	if a.copy, a.result, err = e.trunk.Reopen(a.name()); err != nil {
		return err
	}
	n.attempts, n.winner = []*attempt{a}, a
	if err := a.readSubtasks(); err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	return nil
}

// keepCopies lets a task's copies wait for the user, and returns their names. One with no work is dropped, unless it has passed and keepPassed is set.
func (e *Engine) keepCopies(n *node, keepPassed bool) (names []string) {
	e.unlocked(func() {
		for _, a := range n.attempts {
			var err error
			switch {
			case a.copy == nil:
			case a.compared && a.copy.HoldsNothing(a.result) && (!keepPassed || a.failure != nil):
				err = a.copy.Drop()
			default:
				_, err = a.copy.Park()
				names = append(names, a.name())
			}
			if a.copy, a.result = nil, (work.Result{}); err != nil {
				e.notify(fmt.Sprintf("%s: %v", a.name(), err))
			}
		}
	})
	return names
}

func explain(err error) string {
	return strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
}

func pathsOf(err error) []string {
	if reasoned, is := errors.AsType[*hint.Reasoned](err); is {
		return reasoned.Paths[:min(len(reasoned.Paths), 1000)]
	}
	return nil
}
