package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// maxReported is how much of each task's output a report has.
const maxReported = 8 << 10

// Delegate runs tasks for a lasting sandbox, under its policy and on copies of its workspace, and gives it their work. It returns a report for a model.
// It takes this process's environment for the sandbox's own.
func Delegate(ctx context.Context, from lasting.Sandbox, tasks []Task, limits Limits) (report string, succeeded bool, err error) {
	spec, err := from.Spec()
	if err != nil {
		return "", false, err
	}
	mandate, err := keeper.MandateOf(spec)
	if err != nil {
		return "", false, err
	}
	if err := from.Do(ctx, control.Request{Op: control.OpWake}, nil); err != nil {
		return "", false, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go endWith(ctx, from, cancel)
	for i, t := range tasks {
		tasks[i].Step = min(t.Step, limits.Step)
	}
	var fork func(string) error
	mode, _ := policy.ParseWorkspaceMode(spec.Policy.Workspace)
	if mode == policy.Copy {
		fork = func(name string) error {
			return whileStill(ctx, from, func() error { return work.Fork(from.Host.Machine(ctx), from.Name, name) })
		}
	}
	name := strings.Replace(store.NewName(), "run", "delegated", 1)
	e, err := create(ctx, from.Host, mandate, Plan{Tasks: tasks, Limits: limits}, name, from.Notify, fork)
	if err != nil {
		return "", false, err
	}
	runErr := e.Run(ctx, func() {})
	var refusal error
	if runErr == nil && ctx.Err() == nil && mode == policy.Copy {
		refusal = whileStill(ctx, from, func() error { return e.trunk.HandBack(from.Name) })
	}
	status, err := e.Close()
	if err = cmp.Or(runErr, err, context.Cause(ctx)); err != nil {
		return "", false, err
	}
	outcome := "the work of those that are done is now in your workspace"
	if refusal = cmp.Or(refusal, finishDelegated(from.Host.Machine(ctx), name, mode, refusal == nil)); refusal != nil {
		outcome = fmt.Sprintf("their work is not in your workspace (%v); the user can see it with `hutch diff %s`, and merge it", refusal, name)
	}
	return e.report(status) + outcome + "\n", status.State == Done && refusal == nil, nil
}

// endWith interrupts the tasks when their sandbox stops.
func endWith(ctx context.Context, sandbox lasting.Sandbox, cancel context.CancelCauseFunc) {
	for tick := time.Tick(500 * time.Millisecond); sandbox.Host.Store.Folder(sandbox.Name).Answers(); {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
	cancel(hint.Wrap(fmt.Errorf("%q has stopped, and so have its tasks", sandbox.Name), "`hutch ls` lists what they had done"))
}

func whileStill(ctx context.Context, sandbox lasting.Sandbox, do func() error) error {
	still, err := sandbox.HoldStill(ctx)
	if err != nil {
		return err
	}
	defer still.Close()
	return do()
}

// finishDelegated merges into a live project only what nobody would have to approve.
func finishDelegated(machine work.Machine, name string, mode policy.WorkspaceMode, handedBack bool) error {
	switch {
	case !handedBack || work.DropIfUnchanged(machine, name):
		return nil
	case mode == policy.Copy:
		return work.Discard(machine, name)
	case mode == policy.ReadOnly:
		return errors.New("it is read-only")
	}
	w, err := work.Open(machine, name)
	if err != nil {
		return err
	}
	defer w.Close()
	_, err = w.Merge(work.MergeOptions{})
	return err
}

func (e *Engine) report(status Status) string {
	var out strings.Builder
	for _, l := range status.Tasks {
		fmt.Fprintln(&out, strings.TrimSuffix(fmt.Sprintf("## %s: %s: %s", l.ID, l.State, l.Why), ": "))
		if len(l.Copies) > 0 {
			fmt.Fprintln(&out, "kept for the user:", hint.List(l.Copies))
		}
		output, log, _ := Output(e.host, e.Name, l.ID)
		if !l.succeeded() {
			output = slices.Concat(output, log)
		}
		if len(output) > maxReported {
			output = append([]byte("[only the end]\n"), output[len(output)-maxReported:]...)
		}
		fmt.Fprintf(&out, "%s\n", output)
	}
	return out.String()
}
