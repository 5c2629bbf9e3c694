package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/work"
)

// Of each output only the end is kept. maxSources bounds all that one task is given.
const (
	maxOutput, maxLog, maxFeedback = 1 << 20, 256 << 10, 16 << 10
	maxSources, maxSubtasks        = 64 << 20, 256 << 10
	subtasksFile                   = "subtasks.toml"
)

// attempt is one copy of a task, through its tries and their checks.
type attempt struct {
	engine *Engine
	node   *node
	number int
	// key is the task's id, and @number if it has several attempts.
	key     string
	sources []string
	ctx     context.Context
	cancel  context.CancelCauseFunc
	// sandbox names the one that runs for it. The engine's mu guards it.
	sandbox string
	log     *engine.Tail

	// The rest is the engine's to read once the attempt has ended. compared means that result is of the copy as it is.
	copy     *work.Work
	result   work.Result
	compared bool
	failure  error
	status   int
	score    float64
	subtasks []Task
}

func (a *attempt) name() string { return a.engine.Name + "." + a.key }

func (a *attempt) id() string {
	id, _, _ := strings.Cut(a.key, "@")
	return id
}

func (a *attempt) run() {
	a.log = &engine.Tail{Most: maxLog}
	output, err := a.pass()
	if err != nil {
		fmt.Fprintln(a.log, "hutch:", explain(err))
	}
	a.failure = cmp.Or(err, a.engine.folder().keepOutput(a.key, output, a.log.Bytes()))
	a.log = nil
}

func (a *attempt) pass() (output []byte, err error) {
	t, machine := a.node.task, a.engine.host.Machine(a.ctx)
	if work.IsWaiting(machine, a.name()) {
		if err := work.Discard(machine, a.name()); err != nil {
			return nil, err
		}
		a.engine.notify(fmt.Sprintf("%s starts again; for seven days, `hutch undo %s` brings its earlier copy back", a.key, hint.ShellWord(work.NextEarlierName(machine, a.name()))))
	}
	if a.copy, err = a.engine.trunk.Branch(a.name()); err != nil {
		return nil, err
	}
	for try, feedback := 1, ""; ; try++ {
		a.show(Running, try, a.name())
		stdout := &engine.Tail{Most: maxOutput}
		err := a.exec(a.copy, t.Command.Argv(a.node.input, true), a.node.program, map[string]string{"HUTCH_TRY": fmt.Sprint(try), "HUTCH_FEEDBACK": feedback}, stdout, a.log)
		var compareErr error
		a.result, compareErr = a.copy.Result()
		if output, a.compared = stdout.Bytes(), compareErr == nil; err != nil || compareErr != nil {
			return output, cmp.Or(err, compareErr)
		}
		if err := a.readSubtasks(); err != nil || t.Check.isZero() && t.Score.isZero() {
			return output, err
		}
		a.show(Checking, try, a.name()+"+check")
		if feedback, err = a.test(); !errors.Is(err, errCheck) || try > t.Retries {
			return output, err
		}
	}
}

func (a *attempt) show(state string, try int, sandbox string) {
	a.engine.mu.Lock()
	defer a.engine.mu.Unlock()
	if a.sandbox = sandbox; a.key == a.node.ID && a.node.State != state {
		a.node.Try = try
		a.engine.move(a.node, state, "")
	}
}

var errCheck = errors.New("its check failed")

// test runs the check and the score, each on what the plan's copy would be with this work. It returns the check's last words.
func (a *attempt) test() (feedback string, err error) {
	t, said := a.node.task, &engine.Tail{Most: maxFeedback}
	if !t.Check.isZero() {
		both := io.MultiWriter(said, a.log)
		if err := a.trial(t.Check, both, both); errors.As(err, new(ending)) {
			return strings.ToValidUTF8(strings.ReplaceAll(said.String()+"\n"+err.Error(), "\x00", ""), ""), fmt.Errorf("%w: %w", errCheck, err)
		} else if err != nil {
			return "", err
		}
	}
	if t.Score.isZero() {
		return "", nil
	}
	said = &engine.Tail{}
	if err := a.trial(t.Score, said, a.log); err != nil {
		return "", fmt.Errorf("its score: %w", err)
	}
	last := strings.TrimSpace(said.String()[strings.LastIndexByte(said.String(), '\n')+1:])
	if a.score, err = strconv.ParseFloat(last, 64); err != nil || math.IsNaN(a.score) {
		return "", hint.Wrap(fmt.Errorf("its score is %.40q", last), "the last line of that command must be a number")
	}
	fmt.Fprintln(a.log, "hutch: its score is", a.score)
	return "", nil
}

func (a *attempt) trial(command Command, stdout, stderr io.Writer) error {
	trial, err := a.engine.trunk.Trial(a.name()+"+check", a.copy, a.result)
	if err != nil {
		return err
	}
	program := command.program()
	if a.node.depth > 0 {
		program = a.node.program
	}
	return cmp.Or(a.exec(trial, command.Argv(a.node.input, false), program, nil, stdout, stderr), trial.Drop())
}

// ending is how a command that did run has failed.
type ending string

func (e ending) Error() string { return string(e) }

func (a *attempt) exec(on *work.Work, args []string, program string, env map[string]string, stdout, stderr io.Writer) error {
	n := a.node
	if err := cmp.Or(context.Cause(a.ctx), on.Furnish(a.given())); err != nil {
		return err
	}
	task := keeper.Task{
		Copy: on, Program: program, Args: args, Policy: n.task.Policy, Timeout: n.task.Step, Stdout: stdout, Stderr: stderr, Notify: a.engine.tell,
		Env: map[string]string{"HUTCH_TASK": a.id(), "HUTCH_ATTEMPT": fmt.Sprint(a.number)}, Paths: map[string]string{"HUTCH_OUTPUTS": "outputs"},
	}
	maps.Copy(task.Env, n.task.Env)
	if maps.Copy(task.Env, env); n.input != nil {
		task.Env["HUTCH_INPUT"] = *n.input
	}
	if n.task.Split && n.depth < a.engine.Limits.Depth {
		task.Paths["HUTCH_SUBTASKS"] = subtasksFile
	}
	result, err := a.engine.trunk.Run(a.ctx, task)
	for _, refusal := range result.Refusals {
		if refusal.Rule == policy.TelemetryRule {
			continue
		}
		fmt.Fprintf(a.log, "hutch: refused %s%s: %s; %s\n", refusal.Host, refusal.Path, refusal.Reason, cmp.Or(refusal.Remedy, "no flag allows it"))
	}
	switch a.status = result.Status; {
	case keeper.WasStopped(err):
		return errCancelled
	case err != nil:
		return cmp.Or(context.Cause(a.ctx), err)
	case result.TimedOut:
		return ending(fmt.Sprint("it took over its step of ", n.task.Step))
	case result.Limit != "":
		return ending("it hit its " + result.Limit + " limit")
	case result.Status != 0:
		return ending(fmt.Sprint("it ended with status ", result.Status))
	}
	return nil
}

// given returns the outputs that it may read.
func (a *attempt) given() map[string][]byte {
	files, room := map[string][]byte{}, maxSources
	for _, id := range a.sources {
		output, _ := os.ReadFile(a.engine.folder().path(outputDir, id+outputSuffix))
		if room -= len(output); room < 0 {
			output = fmt.Appendf(nil, "[left out, since a task is given %d MiB of output]\n", maxSources>>20)
		}
		files["outputs/"+id] = output
	}
	return files
}

func (a *attempt) readSubtasks() error {
	n, limits := a.node, a.engine.Limits
	name := fmt.Sprintf("%s of %s", subtasksFile, a.key)
	data, err := a.copy.ReadTaskFile(subtasksFile, maxSubtasks)
	if a.subtasks = nil; errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return hint.Wrap(fmt.Errorf("%s: %w", name, err), fmt.Sprintf("it must be a plain file of up to %d KiB", maxSubtasks>>10))
	}
	tasks, err := ParseSubtasks(name, data, limits.Delegations)
	for _, t := range tasks {
		switch {
		case !n.task.Split:
			return t.refuse("give it split = true", "%s may not split", a.id())
		case n.depth >= limits.Depth:
			return t.refuse("raise that with --max-depth, or depth under [limits]", "tasks may be split %d deep", limits.Depth)
		}
		err = cmp.Or(err, checkPolicies(a.engine.trunk.Bounds, n.task, t))
	}
	if err == nil {
		a.subtasks = tasks
	}
	return err
}
