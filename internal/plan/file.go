package plan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	maxFile, fileVersion = 1 << 20, 1
	// UsualAttempts and usualRetries are for a file that names the mode, or the check, and no number.
	UsualAttempts, usualRetries = 3, 2
)

// Modes are the short forms. The first two have [[task]]s, and each of the others has one task, at the top.
var Modes = []string{"dag", "chain", "spawn", "batch", "verified", "swarm", "alternatives"}

// ownKeys are those of a policy that a task may narrow. The rest shape the plan's copy.
var ownKeys = strings.Fields("net deny no-presets no-secrets inspect cpus memory disk pids cpu-time address-space open-files file-size")

// Read takes a pipe too. Plan.Check must follow.
func Read(path string) (Plan, error) {
	data, err := hostpath.ReadFileOrPipe(path, maxFile)
	if err != nil {
		return Plan{}, hint.Wrap(err, "it takes a TOML file, like those in hutch's examples/")
	}
	p, err := Parse(path, data)
	p.File, _ = filepath.Abs(path)
	p.Name = cmp.Or(p.Name, strings.TrimSuffix(filepath.Base(path), ".toml"))
	return p, err
}

// Parse reads a plan's file.
func Parse(name string, data []byte) (p Plan, err error) {
	top, err := readTable(name, data)
	if err != nil {
		return p, err
	}
	if version := top.number("version", 1, fileVersion); version > fileVersion {
		top.fail("version", "upgrade hutch", "it is for a newer hutch (version %d)", version)
	}
	mode, limits := cmp.Or(top.text("mode"), Modes[0]), top.table("limits")
	p.Name, p.Background = top.text("name"), mode == "spawn"
	p.Limits = Limits{
		limits.number("delegations", 1, 0), limits.number("running", 1, 0), limits.number("depth", 1, 0), limits.number("tasks", 1, 0), limits.span("step"), limits.span("wall"),
	}
	if limits.end(); limits.err == nil {
		if err := p.Limits.Over(DefaultLimits).check(); err != nil {
			limits.fail("", "lower it", "%v", err)
		}
	}
	switch slices.Index(Modes, mode) {
	case -1:
		top.fail("mode", "it takes "+strings.Join(Modes, ", "), "there is no mode %.40q", mode)
	case 0, 1:
		if p.Tasks = readTasks(top); len(p.Tasks) == 0 {
			top.fail("task", `begin each with [[task]], or set mode for a plan that is one command`, "it has no task")
		}
		for i := 1; i < len(p.Tasks) && mode == "chain"; i++ {
			p.Tasks[i].Needs = append(p.Tasks[i].Needs, p.Tasks[i-1].ID)
		}
	default:
		p.Tasks = []Task{readOnlyTask(top, mode)}
	}
	top.end()
	return p, top.err
}

func readOnlyTask(top *table, mode string) Task {
	if _, has := top.values["task"]; has {
		top.fail("task", `put its keys at the top, or use mode = "dag", whose tasks may each have them`, "the mode %s has no [[task]]", mode)
	}
	t := readTask(top, mode)
	switch t.Where = top.where("command"); {
	case mode == "batch" && len(t.Inputs) == 0:
		top.fail("mode", `add inputs = ["one", "two"]`, "a batch needs inputs")
	case mode == "verified" && t.Check.isZero():
		top.fail("mode", `add check = "make test"`, "a verified task needs a check")
	case mode == "alternatives":
		t.Attempts = cmp.Or(t.Attempts, UsualAttempts)
	case mode == "swarm":
		t.Split = true
	}
	return t
}

func readTasks(top *table) (tasks []Task) {
	for i, one := range top.tables("task") {
		tasks = append(tasks, readTask(one, fmt.Sprint("task", i+1)))
		one.end()
	}
	return tasks
}

func readTask(from *table, usualID string) Task {
	t := Task{
		ID: cmp.Or(from.text("id"), usualID), Where: from.where(""), Needs: from.list("needs"), Command: from.command("command"), Kind: from.text("kind"),
		Check: from.command("check"), Attempts: from.number("attempts", 1, 0), Keep: from.text("keep"), Score: from.command("score"),
		Step: from.span("step"), Wall: from.span("wall"), Tasks: from.number("tasks", 1, 0),
	}
	_, hasInputs := from.values["inputs"]
	if t.Inputs = from.list("inputs"); hasInputs && len(t.Inputs) == 0 {
		from.fail("inputs", "give at least one", "inputs is empty")
	}
	if t.Split, _ = get[bool](from, "split", "true or false", "true"); !t.Check.isZero() {
		t.Retries = usualRetries
	}
	t.Retries = from.number("retries", 0, t.Retries)
	env, own := from.table("env"), from.table("policy")
	t.Env = map[string]string{}
	for _, name := range env.keys() {
		t.Env[name] = env.text(name)
	}
	for _, key := range own.keys() {
		if !slices.Contains(ownKeys, key) {
			own.fail(key, "a task may narrow "+strings.Join(ownKeys, ", ")+"; the rest is the plan's, from its flags and hutch.toml", "a task cannot set %.40q", key)
		} else if err := t.Policy.Set(key, own.values[key]); err != nil {
			own.fail(key, cmp.Or(append(hint.Of(err), "it takes what the flag does")...), "%s: %v", key, err)
		}
	}
	return t
}

// ParseSubtasks reads what a sandbox has written.
func ParseSubtasks(name string, data []byte, most int) ([]Task, error) {
	top, err := readTable(name, data)
	if err != nil {
		return nil, err
	}
	tasks := readTasks(top)
	if top.end(); top.err != nil {
		return nil, top.err
	}
	for i, t := range tasks {
		if i >= most {
			return nil, t.refuse("raise that with --max-delegations, or delegations under [limits]", "there may be %d sub-tasks", most)
		} else if len(t.Inputs) > 0 || t.Kind != "" || t.Keep == KeepChosen {
			return nil, t.refuse("it is of its parent's kind, is one task, and cannot ask the user", "a sub-task has no kind, no inputs and no keep = %q", KeepChosen)
		}
	}
	return tasks, checkGraph(tasks)
}
