package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
)

// leastWindow is how far past a slow task others may run. Each keeps a copy until its turn.
const leastWindow = 64

// schedule starts tasks in the order of the queue, and ends each as it reaches the head.
func (e *Engine) schedule() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.startClock(e.root)
	defer e.root.wall.Stop()
	e.release(e.root)
	for tick := time.NewTicker(time.Second); len(e.queue) > 0; {
		var a *attempt
		if e.dispatch(); e.queue[0].decided && e.queue[0].live == 0 {
			select {
			case a = <-e.ended: // first, so that its slot is filled during the merge
			default:
				head := e.queue[0]
				e.queue = e.queue[1:]
				e.settle(head)
			}
		} else {
			e.unlocked(func() {
				select {
				case a = <-e.ended:
				case <-e.nudge:
				case <-tick.C:
				}
			})
		}
		if a != nil {
			e.collect(a)
		}
	}
}

func (e *Engine) unlocked(do func()) {
	e.mu.Unlock()
	defer e.mu.Lock()
	do()
}

var errOvertime = errors.New("ran out of its")

func (e *Engine) startClock(n *node) {
	if n.task.Wall > 0 && n.wall == nil {
		overtime := fmt.Errorf("%s %w %v", cmp.Or(n.ID, "the plan"), errOvertime, n.task.Wall)
		n.wall = time.AfterFunc(n.task.Wall, func() {
			e.stop(n, overtime)
		})
	}
}

// release queues those of a node's children that need nothing.
func (e *Engine) release(n *node) {
	for _, child := range n.children {
		if child.unmet == 0 {
			e.enqueue(child)
		}
	}
}

// enqueue gives a group's place to its tasks.
func (e *Engine) enqueue(n *node) {
	if n.isGroup() {
		e.startClock(n)
		e.set(n, Progress{State: Running, Began: time.Now().UTC()})
		e.release(n)
		return
	}
	n.decided = n.State != Waiting
	e.queue = append(e.queue, n)
}

func (e *Engine) dispatch() {
	looked := false
	for _, n := range e.queue[:min(len(e.queue), max(leastWindow, 2*e.Limits.Running))] {
		if !n.decided && n.ctx.Err() != nil && n.live == 0 {
			e.decide(n)
		}
		for !n.decided && n.ctx.Err() == nil && n.winner == nil && len(n.attempts) < max(n.task.Attempts, 1) && e.running[n.kind] < e.Limits.Running {
			if !looked {
				looked = true
				e.lookAtMemory()
			}
			if e.held != "" {
				break
			}
			e.start(n)
		}
	}
}

func (e *Engine) lookAtMemory() {
	was := e.held
	if e.held = ""; e.memory.Observe(pressure.InUse()) >= pressure.Critical {
		if e.held = "new tasks wait, since the machine's memory is at the level critical"; was == "" {
			e.notify(e.held)
		}
	}
}

func (e *Engine) start(n *node) {
	a := &attempt{engine: e, node: n, number: len(n.attempts) + 1, key: n.ID, sources: n.sources()}
	if n.task.Attempts > 1 {
		a.key = fmt.Sprint(n.ID, "@", a.number)
	}
	a.ctx, a.cancel = context.WithCancelCause(n.ctx)
	n.attempts, n.live, e.running[n.kind] = append(n.attempts, a), n.live+1, e.running[n.kind]+1
	if e.startClock(n); a.number == 1 {
		e.set(n, Progress{State: Running, Try: 1, Began: time.Now().UTC()})
	}
	go func() {
		a.run()
		e.ended <- a
	}()
}

var errOutdone = errors.New("another attempt passed first")

func (e *Engine) collect(a *attempt) {
	n := a.node
	n.live, e.running[n.kind], a.sandbox = n.live-1, e.running[n.kind]-1, ""
	if a.cancel(nil); a.failure == nil && n.winner == nil && n.task.Score.isZero() && n.task.Keep != KeepChosen {
		n.winner = a
		for _, other := range n.attempts {
			other.cancel(errOutdone)
		}
	}
	if n.live == 0 && (n.winner != nil || n.ctx.Err() != nil || len(n.attempts) == max(n.task.Attempts, 1)) {
		e.decide(n)
	}
}

// decide says what has come of a task's attempts, once none runs.
func (e *Engine) decide(n *node) {
	n.decided = true
	passed := slices.DeleteFunc(slices.Clone(n.attempts), func(a *attempt) bool { return a.failure != nil })
	cause, p := context.Cause(n.ctx), n.Progress
	if n.winner == nil && cause == nil && len(passed) > 0 && n.task.Keep != KeepChosen {
		n.winner = slices.MaxFunc(passed, func(a, b *attempt) int { return cmp.Compare(a.score, b.score) })
	}
	switch {
	case n.winner != nil:
		p.State, p.Why, p.Status, p.Subtasks, p.Copies = Finished, "", 0, n.winner.subtasks, []string{n.winner.name()}
		for _, a := range n.attempts {
			if a != n.winner && a.copy != nil {
				p.Copies = append(p.Copies, a.name())
			}
		}
		e.set(n, p)
		return
	case errors.Is(cause, errInterrupted):
		p = Progress{State: Waiting}
	case cause != nil:
		p.State, p.Why = Cancelled, cause.Error()
	case len(passed) > 0:
		p.State, p.Why = Choose, fmt.Sprintf("%d attempts passed", len(passed))
	default:
		last := n.attempts[len(n.attempts)-1]
		if p.State, p.Why, p.Status = Failed, explain(last.failure), last.status; errors.Is(last.failure, errCancelled) {
			p.State = Cancelled
		} else if hint.Is(last.failure, hint.Conflict) {
			p.State, p.Why, p.Paths = Conflict, last.failure.Error(), pathsOf(last.failure)
		}
	}
	if p.Copies = e.keepCopies(n, p.State == Choose); len(n.attempts) > 0 || p.State != Waiting {
		e.set(n, p)
	}
}

// settle is for the head of the queue.
func (e *Engine) settle(n *node) {
	if n.State == Finished {
		e.merge(n)
	}
	switch {
	case n.State == Choose || errors.Is(context.Cause(n.ctx), errInterrupted) && n.State != Done:
		// What needs it waits too, for the next run.
	case !n.isMerged() || n.open == 0:
		e.end(n)
	default:
		e.startClock(n)
		e.release(n)
	}
}

// end is for a task that has come to an end with all beneath it.
func (e *Engine) end(n *node) {
	if n.ended = true; n.wall != nil {
		n.wall.Stop()
	}
	if n.parent == nil {
		return
	}
	unfinished := 0
	for _, child := range n.children {
		if !child.succeeded() {
			unfinished++
		}
	}
	switch why := fmt.Sprintf("%d of its %d tasks did not succeed", unfinished, len(n.children)); {
	case n.State == Skipped || n.State == Done:
	case unfinished > 0 && n.isGroup():
		e.move(n, Failed, why)
	case unfinished > 0:
		e.move(n, Merged, why)
	case n.isGroup() || n.State == Merged:
		e.move(n, Done, "")
	}
	for _, dependent := range n.dependents {
		if dependent.unmet--; dependent.ended {
			continue
		} else if !n.succeeded() {
			e.skip(dependent, "it needs "+n.ID)
		} else if dependent.unmet == 0 {
			e.enqueue(dependent)
		}
	}
	if n.parent.open--; n.parent.open == 0 {
		e.end(n.parent)
	}
}

func (p Progress) succeeded() bool { return p.State == Done }

func (e *Engine) skip(n *node, why string) {
	n.walk(func(child *node) { e.set(child, Progress{State: Skipped, Why: why}) })
	e.set(n, Progress{State: Skipped, Why: why})
	e.end(n)
}
