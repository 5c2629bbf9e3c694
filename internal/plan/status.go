package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/work"
)

// Status is how a plan stands.
type Status struct {
	Name string `json:"name"`
	// State is Running; Done; Failed; or Waiting, for one that can be resumed.
	State string `json:"state"`
	// Copy is what has become of the plan's own: "waiting", or for seven days "merged" or "discarded". Only Look sets it.
	Copy string `json:"copy,omitempty"`
	// Held says why no task starts.
	Held  string `json:"held,omitempty"`
	Tasks []Line `json:"tasks"`
}

// Line is one task. Each comes before those beneath it.
type Line struct {
	Progress
	Parent  string   `json:"parent,omitempty"`
	Needs   []string `json:"needs,omitempty"`
	Command string   `json:"command"`
	Input   *string  `json:"input,omitempty"`
	// Sandboxes are those that run for it now.
	Sandboxes []string `json:"sandboxes,omitempty"`
	// Task is for a description. Group means that it only stands for the tasks of its inputs.
	Task  Task `json:"-"`
	Group bool `json:"group,omitempty"`
}

func lineOf(n *node) Line {
	l := Line{Progress: n.Progress, Parent: n.parent.ID, Command: n.task.Command.String(), Input: n.input, Task: n.task, Group: n.isGroup()}
	l.Subtasks = nil
	for _, needed := range n.needs {
		l.Needs = append(l.Needs, needed.ID)
	}
	for _, a := range n.attempts {
		if a.sandbox != "" {
			l.Sandboxes = append(l.Sandboxes, a.sandbox)
		}
	}
	return l
}

func statusOf(s stored, root *node, runs bool) Status {
	status := Status{Name: s.Name, State: Done}
	root.walk(func(n *node) {
		l := lineOf(n)
		if !runs && (l.State == Running || l.State == Checking) {
			l.State = Waiting
		}
		status.Tasks = append(status.Tasks, l)
	})
	has := func(states ...string) bool {
		return slices.ContainsFunc(status.Tasks, func(l Line) bool { return slices.Contains(states, l.State) })
	}
	switch {
	case runs:
		status.State = Running
	case has(Waiting, Finished, Choose):
		status.State = Waiting
	case has(Failed, Conflict, Skipped, Cancelled):
		status.State = Failed
	}
	return status
}

// Status may be called while it runs.
func (e *Engine) Status() Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	status := statusOf(e.stored, e.root, true)
	status.Held = e.held
	return status
}

// Describe returns a plan that has not begun. It must have passed Check.
func Describe(p Plan) Status { return statusOf(stored{Name: p.Name}, newTree(p, nil), false) }

// Look reads a plan that another process may hold.
func Look(host keeper.Host, name string) (Status, error) {
	runs := host.Store.Folder(name).IsHeld() // first, since the journal is complete once it is not
	s, journal, err := load(host, name)
	if err != nil {
		return Status{}, err
	}
	status := statusOf(s, newTree(s.Plan, journal), runs)
	state := work.PlanState(host.Machine(context.Background()), name)
	if !runs && slices.Contains([]work.State{work.Waiting, work.Merged, work.Discarded}, state) {
		status.Copy = string(state)
	}
	for i, l := range status.Tasks {
		if state == work.Discarded {
			status.Tasks[i].Copies = nil
		}
		if l.State == Running && !l.Group && l.Task.Attempts < 2 {
			status.Tasks[i].Sandboxes = []string{name + "." + l.ID}
		}
	}
	return status, nil
}

// OutputsOf returns what Output takes for a task: the id of each of its inputs' tasks, or of each attempt if none is kept.
func OutputsOf(host keeper.Host, name, id string) (ids []string, err error) {
	status, err := Look(host, name)
	for _, l := range status.Tasks {
		switch {
		case l.Group || l.ID != id && (l.Parent != id || l.Input == nil):
		case l.Task.Attempts < 2 || l.isMerged():
			ids = append(ids, l.ID)
		default:
			for number := range l.Task.Attempts {
				ids = append(ids, fmt.Sprint(l.ID, "@", number+1))
			}
		}
	}
	if err == nil && ids == nil {
		ids = []string{id}
	}
	return ids, err
}

// Cancel is Engine.Cancel, from another process.
func Cancel(ctx context.Context, host keeper.Host, name, id string) error {
	if _, _, err := load(host, name); err != nil {
		return err
	}
	err := control.Ask(ctx, host.Store.Folder(name), control.Request{Op: control.OpCancel, Name: id}, nil, nil)
	if errors.Is(err, control.ErrNoKeeper) {
		return hint.Wrap(fmt.Errorf("%q is not running", name), "`hutch discard` drops a copy")
	}
	return err
}
