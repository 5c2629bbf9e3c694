package plan

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
)

func (t Task) refuse(next, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if t.Where != "" {
		err = fmt.Errorf("%s: %w", t.Where, err)
	}
	return hint.Wrap(err, next)
}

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

var (
	idForm       = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,23}$`) })
	variableForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`) })
)
