// Package plan runs a graph of tasks, each in a sandbox on a copy of its own, and merges their work into the plan's copy.
//
// The order of the merges depends on the graph and on which tasks succeed, and never on which ends first.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

// Plan is what to run. docs/plans.md describes the fields.
type Plan struct {
	// Name is only a suggestion. File is the absolute path that it was read from, if any.
	Name       string `json:"-"`
	File       string `json:"file,omitempty"`
	Background bool   `json:"-"`
	Limits     Limits `json:"limits"`
	Tasks      []Task `json:"tasks"`
}

// Limits are a plan's budgets.
type Limits struct {
	Delegations int           `json:"delegations"`
	Running     int           `json:"running"`
	Depth       int           `json:"depth"`
	Tasks       int           `json:"tasks"`
	Step        time.Duration `json:"step"`
	Wall        time.Duration `json:"wall"`
}

// Over returns l with the values of usual where it has none.
func (l Limits) Over(usual Limits) Limits {
	return Limits{
		cmp.Or(l.Delegations, usual.Delegations), cmp.Or(l.Running, usual.Running), cmp.Or(l.Depth, usual.Depth),
		cmp.Or(l.Tasks, usual.Tasks), cmp.Or(l.Step, usual.Step), cmp.Or(l.Wall, usual.Wall),
	}
}

// DefaultLimits hold where neither the file nor a flag sets one.
var DefaultLimits = Limits{Delegations: 3, Running: 5, Depth: 3, Tasks: 1000, Step: 300 * time.Second, Wall: 2 * time.Hour}

// The most that can be asked for. Ids and depth together keep a sandbox's name short enough.
const (
	mostDelegations, mostRunning, mostDepth, MostTasks = 100, 256, 4, 100_000
	mostAttempts, mostRetries                          = 16, 10
	// MaxText bounds an argument, an input and a variable.
	MaxText = 100 << 10
	maxName = 40
)

func (l Limits) check() error {
	for _, limit := range []struct {
		name        string
		value, most int
	}{{"delegations", l.Delegations, mostDelegations}, {"running", l.Running, mostRunning}, {"depth", l.Depth, mostDepth}, {"tasks", l.Tasks, MostTasks}} {
		if limit.value < 1 || limit.value > limit.most {
			return fmt.Errorf("the limit %s must be from 1 to %d", limit.name, limit.most)
		}
	}
	if l.Step <= 0 || l.Wall <= 0 {
		return errors.New("the limits step and wall must be above 0")
	}
	return nil
}

// The values of Task.Keep.
const (
	KeepFirst, KeepBest, KeepChosen = "first", "best", "chosen"
)

// Task is one command, or with Inputs one for each.
type Task struct {
	ID      string   `json:"id"`
	Needs   []string `json:"needs,omitempty"`
	Command Command  `json:"command"`
	Inputs  []string `json:"inputs,omitempty"`
	// Env and Policy are also those of its sub-tasks.
	Env    map[string]string `json:"env,omitempty"`
	Policy policy.Policy     `json:"policy,omitzero"`
	Kind   string            `json:"kind,omitempty"`

	Check    Command `json:"check,omitzero"`
	Retries  int     `json:"retries,omitempty"`
	Attempts int     `json:"attempts,omitempty"`
	Keep     string  `json:"keep,omitempty"`
	Score    Command `json:"score,omitzero"`
	Split    bool    `json:"split,omitempty"`

	// Step is for each of its commands. Wall and Tasks are for it and all beneath it.
	Step  time.Duration `json:"step,omitempty"`
	Wall  time.Duration `json:"wall,omitempty"`
	Tasks int           `json:"tasks,omitempty"`
	// Where is the file and line that it stands at.
	Where string `json:"where,omitempty"`
}

// cost is how many tasks it counts as.
func (t Task) cost() int { return max(len(t.Inputs), 1) * max(t.Attempts, 1) }
