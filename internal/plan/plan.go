// Package plan runs a graph of tasks, each in a sandbox on a copy of its own, and merges their work into the plan's copy.
//
// The order of the merges depends on the graph and on which tasks succeed, and never on which ends first.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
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

func (t Task) refuse(next, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if t.Where != "" {
		err = fmt.Errorf("%s: %w", t.Where, err)
	}
	return hint.Wrap(err, next)
}

var (
	idForm       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,23}$`) })
	variableForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`) })
)

func (t Task) check() error {
	switch {
	case !idForm().MatchString(t.ID):
		return t.refuse("use up to 24 letters, digits, - and _", "%.40q cannot be an id", t.ID)
	case t.Command.isZero():
		return t.refuse(`add command = "a script", or command = ["program", "argument"]`, "%s has no command", t.ID)
	case t.Attempts < 0 || t.Attempts > mostAttempts || t.Retries < 0 || t.Retries > mostRetries:
		return t.refuse("lower it", "%s may have up to %d attempts and %d retries", t.ID, mostAttempts, mostRetries)
	case t.Retries > 0 && t.Check.isZero():
		return t.refuse("add the check whose failure they answer", "%s has retries, and no check", t.ID)
	case !slices.Contains([]string{"", KeepFirst, KeepBest, KeepChosen}, t.Keep):
		return t.refuse("it takes first, best or chosen", "keep cannot be %.40q", t.Keep)
	case t.Keep != "" && (t.Keep == KeepBest) == t.Score.isZero():
		return t.refuse("give both or neither", "a score goes with keep = %q", KeepBest)
	case t.Attempts < 2 && (t.Keep != "" || !t.Score.isZero()):
		return t.refuse("set attempts to 2 or more", "%s has nothing to choose from", t.ID)
	}
	texts := slices.Concat(t.Inputs, t.Command.words(), t.Check.words(), t.Score.words())
	for name, value := range t.Env {
		if texts = append(texts, value); !variableForm().MatchString(name) || strings.HasPrefix(name, "HUTCH_") {
			return t.refuse("use letters, digits and _, and do not begin with HUTCH_", "%.40q cannot name a variable", name)
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return len(text) > MaxText || strings.ContainsRune(text, 0) }) {
		return t.refuse("put it in a file of the project", "%s has an argument, an input or a variable with a NUL, or of over %d KiB", t.ID, MaxText>>10)
	}
	for _, command := range []Command{t.Command, t.Check, t.Score} {
		if word := command.splices(); len(t.Inputs) > 0 && word != "" {
			return t.refuse(`in a script write "$1" or "$HUTCH_INPUT"; in a list of arguments, a {} that stands alone`, "an input is never put into other text, as %.60q asks", word)
		}
	}
	return nil
}

// checkGraph is for tasks that have one parent.
func checkGraph(tasks []Task) error {
	byID, ids := map[string]*Task{}, []string(nil)
	for i, t := range tasks {
		if err := t.check(); err != nil {
			return err
		}
		// Their outputs are files, also where case makes no difference.
		if first := byID[strings.ToLower(t.ID)]; first != nil {
			return t.refuse("give each its own", "the id %s is taken, by the task at %s", t.ID, first.Where)
		}
		byID[strings.ToLower(t.ID)], ids = &tasks[i], append(ids, t.ID)
	}
	const entered, left = 1, 2
	seen := map[string]int{}
	var visit func(t *Task, path []string) error
	visit = func(t *Task, path []string) error {
		switch path = append(path, t.ID); seen[t.ID] {
		case entered:
			return t.refuse("remove one of these needs", "there is a cycle: %s", strings.Join(path[slices.Index(path, t.ID):], " needs "))
		case left:
			return nil
		}
		seen[t.ID] = entered
		for _, id := range t.Needs {
			needed := byID[strings.ToLower(id)]
			if needed == nil || needed.ID != id {
				next := "the ids are " + hint.List(ids)
				if nearest := hint.Nearest(fmt.Sprintf("%.40s", id), ids); nearest != "" {
					next = "did you mean " + nearest + "?"
				}
				return t.refuse(next, "%s needs %.40q, which is no task", t.ID, id)
			}
			if err := visit(needed, path); err != nil {
				return err
			}
		}
		seen[t.ID] = left
		return nil
	}
	for i := range tasks {
		if err := visit(&tasks[i], nil); err != nil {
			return err
		}
	}
	return nil
}

// Check says what is wrong with a plan whose Limits are complete.
func (p Plan) Check() error {
	if err := cmp.Or(p.Limits.check(), checkGraph(p.Tasks)); err != nil {
		return err
	}
	total := 0
	for _, t := range p.Tasks {
		if total += t.cost(); total > p.Limits.Tasks {
			return t.refuse("raise that with --max-tasks, or tasks under [limits]", "the plan has over %d tasks", p.Limits.Tasks)
		}
		if t.Tasks > 0 && t.cost() > t.Tasks {
			return t.refuse("raise it", "%s is %d tasks, over its own limit of %d", t.ID, t.cost(), t.Tasks)
		}
	}
	return nil
}

// CheckPolicies says whether Create would accept the policy of the plan and of each task. It starts nothing.
func (p Plan) CheckPolicies(ctx context.Context, host keeper.Host, mandate keeper.Mandate) error {
	bounds, err := mandate.Bounds(ctx, host)
	if err != nil {
		return err
	}
	return checkPolicies(bounds, Task{}, p.Tasks...)
}

func checkPolicies(bounds keeper.Bounds, parent Task, tasks ...Task) error {
	for _, t := range tasks {
		if err := bounds.CheckNarrower(t.Policy, parent.Policy); err != nil {
			return fmt.Errorf("%s: %w", t.Where, err)
		}
	}
	return nil
}
