package lasting

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// Set changes a sandbox's policy: live if it can, and otherwise with a new start. If it fails, the old policy holds.
// Going from a copy to a live workspace merges the copy, for which approve may be asked.
func (s Sandbox) Set(ctx context.Context, change policy.Policy, reset []string, approve func([]review.Flag) bool) error {
	if _, err := s.Spec(); err != nil {
		return err
	}
	managed, err := s.folder().Manage()
	if err != nil {
		return err
	}
	defer managed.Close()
	old, err := s.Spec()
	if err != nil {
		return err
	}
	spec := old
	if spec.Policy, err = s.changed(old.Policy, change, reset); err != nil {
		return err
	}
	for _, setting := range keeper.FromFiles(s.Host, spec.Policy) {
		if slices.ContainsFunc(reset, func(flag string) bool { return strings.TrimLeft(flag, "-") == setting.Key }) {
			s.Notify(fmt.Sprintf("%s %s is still set, by %s", setting.Key, setting.Value, setting.From))
		}
	}
	if err := keeper.Check(ctx, s.Host, spec, change.Allow...); err != nil || len(spec.Policy.Differences(old.Policy)) == 0 {
		return err
	}
	// Only its keeper can tell whether sleeping processes survive the change.
	if state, _ := s.folder().State(); state.Saved != nil && !s.folder().Answers() {
		if err := s.Do(ctx, control.Request{Op: control.OpWake}, nil); err != nil {
			return hint.Wrap(err, "or end its processes with `hutch stop "+hint.ShellWord(s.Name)+"`, and set it again")
		}
	}
	var applied bool
	started, err := s.IfStarted(ctx, control.Request{Op: control.OpSet, Policy: (*control.Policy)(&spec.Policy)}, &applied)
	if err != nil || applied {
		return err
	}
	if started {
		s.Notify("that takes a new start, which ends its processes; those with --restart come back")
	}
	wake := func() error {
		if !started {
			return nil
		}
		return s.Do(ctx, control.Request{Op: control.OpWake}, nil)
	}
	if err = s.replace(ctx, spec, approve); err == nil {
		if err = wake(); err == nil {
			return nil
		}
		_ = s.replace(ctx, old, nil)
	}
	_ = wake() // the first error is the one to tell
	return err
}

func (s Sandbox) changed(old, change policy.Policy, reset []string) (policy.Policy, error) {
	if change.File != "" {
		return old, hint.Wrap(errors.New("a sandbox takes --policy only when it is created"), "give the changes as flags")
	}
	next, err := old.YieldTo(change.Isolation).Changed(change, reset)
	if err != nil {
		return next, err
	}
	// -e wins over a file, but a file that is named now wins over what was set before.
	if len(change.EnvFiles) > 0 {
		fresh, err := keeper.Settle(s.Host, policy.Policy{Env: change.Env, EnvFiles: change.EnvFiles, Secrets: next.Secrets, Reveal: next.Reveal, GitHub: next.GitHub, Agent: next.Agent, Dir: next.Dir, Workspace: next.Workspace, File: next.File})
		if err != nil {
			return next, err
		}
		next.Env, next.EnvFiles = append(next.Env, fresh.Env...), nil
	}
	if next, err = s.settle(next); err != nil {
		return next, err
	}
	if keeper.OutlivesMachine(next.Backend) != keeper.OutlivesMachine(old.Backend) {
		return next, hint.Wrap(errors.New("a sandbox's files stay in the cluster, or on this machine"), "create another, and carry files over with `hutch cp`")
	}
	if next.Dir != old.Dir || (next.Workspace == string(policy.Private)) != (old.Workspace == string(policy.Private)) {
		return next, hint.Wrap(errors.New("a sandbox keeps the project that it was made with, or stays without one"), "create another, and carry files over with `hutch cp`")
	}
	return next, nil
}

// replace stops the sandbox and stores spec. A copy that spec has no use for is merged first.
func (s Sandbox) replace(ctx context.Context, spec store.Spec, approve func([]review.Flag) bool) error {
	held, err := s.quiet().hold(ctx, "it was stopped for `hutch set`")
	if err != nil {
		return err
	}
	defer held.Close()
	machine := s.Host.Machine(ctx)
	work.Recover(machine)
	switch mode, _ := policy.ParseWorkspaceMode(spec.Policy.Workspace); {
	case mode == policy.Copy || !work.IsWaiting(machine, s.Name):
	case mode == policy.Live:
		if err := s.merge(machine, approve); err != nil {
			return hint.Wrap(err, fmt.Sprintf("it stays a copy; for merge's own flags, `hutch stop %s` and `hutch merge %[1]s`", hint.ShellWord(s.Name)))
		}
	case !work.DropIfUnchanged(machine, s.Name):
		return hint.Because(hint.Unmerged, fmt.Errorf("%q has work that is not merged", s.Name), "stop it, and merge or discard that first")
	}
	return s.folder().WriteSpec(spec)
}

func (s Sandbox) merge(machine work.Machine, approve func([]review.Flag) bool) error {
	w, err := work.Open(machine, s.Name)
	if err != nil {
		return err
	}
	defer w.Close()
	outcome, err := w.Merge(work.MergeOptions{Approve: approve})
	if err != nil {
		return err
	}
	for _, notice := range slices.Concat([]string{"merged its copy into the project"}, outcome.Notices, w.CarryIgnored()) {
		s.Notify(notice)
	}
	return nil
}

// Reload has every started sandbox read the vault again.
func Reload(ctx context.Context, host keeper.Host, notify func(string)) {
	for _, folder := range host.Store.Folders() {
		awaitRun(folder)
		patient, cancel := context.WithTimeout(ctx, answerTimeout)
		err := control.Ask(patient, folder, control.Request{Op: control.OpReload}, nil, nil)
		if cancel(); err != nil && !errors.Is(err, control.ErrNoKeeper) {
			notify(fmt.Sprintf("%s keeps its secrets as they were until it stops: %v", folder.Name(), err))
		}
	}
}
