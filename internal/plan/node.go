package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// node is a task in its place. The root stands for the plan.
type node struct {
	task Task
	Progress
	parent   *node
	children []*node
	// input is set for each task of a batch. depth counts the splits above it.
	input *string
	depth int
	// program and kind are those of the task in the file that it comes from.
	program, kind string
	// spent counts it and the tasks beneath it.
	spent int

	needs, dependents []*node
	// unmet counts the needs, and open the children, that have not come to an end.
	unmet, open int
	ended       bool
	ctx         context.Context
	cancel      context.CancelCauseFunc
	wall        *time.Timer
	attempts    []*attempt
	// live counts the attempts that run. decided means that no more will.
	live    int
	decided bool
	winner  *attempt
}

// isGroup reports whether it has no command of its own to run.
func (n *node) isGroup() bool { return n.parent == nil || len(n.task.Inputs) > 0 }

// newTree has each task as the journal does.
func newTree(p Plan, journal map[string]Progress) *node {
	root := &node{task: Task{Step: p.Limits.Step, Wall: p.Limits.Wall, Tasks: p.Limits.Tasks}}
	root.ctx, root.cancel = context.WithCancelCause(context.Background())
	root.adopt(p.Tasks, journal)
	return root
}

func (n *node) adopt(tasks []Task, journal map[string]Progress) {
	byID := map[string]*node{}
	for _, t := range tasks {
		byID[t.ID] = n.add(t, journal)
	}
	for _, child := range n.children {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(child.task.Needs))) {
			child.needs, byID[id].dependents = append(child.needs, byID[id]), append(byID[id].dependents, child)
		}
		child.unmet = len(child.needs)
	}
}

// add gives a task what it inherits. One that a sandbox has asked for gets no longer a step than its parent has.
func (n *node) add(t Task, journal map[string]Progress) *node {
	child := &node{parent: n, depth: n.depth, program: n.program, kind: n.kind}
	child.ID = strings.TrimPrefix(n.ID+"."+t.ID, ".")
	if t.Step = cmp.Or(t.Step, n.task.Step); n.parent == nil {
		child.program = t.Command.program()
		child.kind = cmp.Or(t.Kind, child.program)
	} else if !n.isGroup() {
		t.Step, child.depth = min(t.Step, n.task.Step), n.depth+1
	}
	env := map[string]string{}
	maps.Copy(env, n.task.Env)
	maps.Copy(env, t.Env)
	t.Env = env
	t.Policy, _ = n.task.Policy.Changed(t.Policy, nil) // nothing is reset
	child.task, child.Progress = t, Progress{ID: child.ID, State: Waiting}
	if earlier, has := journal[child.ID]; has {
		child.Progress = earlier
	}
	child.ctx, child.cancel = context.WithCancelCause(n.ctx)
	n.children, n.open = append(n.children, child), n.open+1

	for i, input := range t.Inputs {
		one := t
		one.ID, one.Inputs, one.Needs, one.Wall, one.Tasks = fmt.Sprint(i+1), nil, nil, 0, 0
		child.add(one, journal).input = &input
	}
	if !child.isGroup() {
		child.spend(t.cost())
	}
	if child.isMerged() && len(child.Subtasks) > 0 {
		child.adopt(child.Subtasks, journal)
	}
	return child
}

// isMerged reports whether its own work is in the plan's copy.
func (p Progress) isMerged() bool { return p.State == Merged || p.State == Done }

func (n *node) spend(tasks int) {
	for ; n != nil; n = n.parent {
		n.spent += tasks
	}
}

// afford says whose budget is too small for more sub-tasks.
func (n *node) afford(tasks []Task) error {
	cost := 0
	for _, t := range tasks {
		cost += t.cost()
		for above := n; above != nil; above = above.parent {
			if above.task.Tasks > 0 && above.spent+cost > above.task.Tasks {
				return t.refuse("raise it", "that is over the %d tasks that %s may have", above.task.Tasks, cmp.Or(above.ID, "the plan"))
			}
		}
	}
	return nil
}

// walk visits all beneath n, each before its children.
func (n *node) walk(visit func(*node)) {
	for _, child := range n.children {
		visit(child)
		child.walk(visit)
	}
}

func (n *node) find(id string) (found *node) {
	n.walk(func(one *node) {
		if one.ID == id {
			found = one
		}
	})
	return found
}

// sources lists the tasks whose output n is given: those that it needs with all beneath them, and its parent's.
func (n *node) sources() (ids []string) {
	add := func(one *node) {
		if !one.isGroup() {
			ids = append(ids, one.ID)
		}
	}
	for ; n.parent != nil; n = n.parent {
		add(n.parent)
		for _, needed := range n.needs {
			add(needed)
			needed.walk(add)
		}
	}
	return ids
}
