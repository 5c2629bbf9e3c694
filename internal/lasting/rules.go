package lasting

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// awaitRun gives a run that has just begun the moment that it takes to answer.
func awaitRun(folder store.Folder) {
	for deadline := time.Now().Add(time.Second); !folder.IsLasting() && folder.IsHeld() && !folder.Answers() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

func (s Sandbox) awaitRun() { awaitRun(s.folder()) }

// Amend adds allows or denies to a sandbox or a run, at once.
func (s Sandbox) Amend(ctx context.Context, rules policy.Policy) error {
	s.awaitRun()
	err := s.amendStarted(ctx, rules)
	switch {
	case !errors.Is(err, control.ErrNoKeeper):
		return err
	case s.folder().IsLasting():
		return s.Set(ctx, rules, nil, nil)
	case s.folder().Name() == "":
		return s.unknown()
	}
	return hint.Because(hint.Stopped, fmt.Errorf("the run %q has ended", s.Name), "add --always for the project's next runs, or give them the flag")
}

func (s Sandbox) amendStarted(ctx context.Context, rules policy.Policy) error {
	// A set that is under way would write the policy that it read before.
	if s.folder().IsLasting() {
		if managed, err := s.folder().Manage(); err == nil {
			defer managed.Close()
		}
	}
	return s.Ask(ctx, control.Request{Op: control.OpAmend, Policy: (*control.Policy)(&rules)}, nil)
}

// Decline refuses what waits for a rule.
func (s Sandbox) Decline(ctx context.Context, wanted string) error {
	_, err := s.IfStarted(ctx, control.Request{Op: control.OpDecline, Name: wanted}, nil)
	return err
}

// Project returns that of a sandbox or of a recent run.
func (s Sandbox) Project() (string, error) {
	record, err := s.folder().Record()
	if spec, specErr := s.folder().Spec(); specErr == nil {
		record.Project, err = spec.Policy.Dir, nil
	}
	switch {
	case err != nil:
		return "", s.unknown()
	case record.Project == "":
		return "", hint.Wrap(fmt.Errorf("%q has no project", s.Name), "drop --always, or put the rule in config.toml")
	}
	return record.Project, nil
}

// Questions returns the rules that a sandbox or a run is waiting for.
func (s Sandbox) Questions(ctx context.Context) ([]string, error) {
	s.awaitRun()
	var status control.Status
	if err := s.Ask(ctx, control.Request{Op: control.OpStatus}, &status); !errors.Is(err, control.ErrNoKeeper) {
		return status.Questions, err
	}
	return nil, nil
}
