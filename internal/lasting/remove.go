package lasting

import (
	"context"
	"fmt"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/work"
)

// Remove stops a sandbox and deletes it. Work that is not merged needs force, and is then discarded.
func (s Sandbox) Remove(ctx context.Context, force bool) error {
	if _, err := s.Spec(); err != nil && (!force || hint.Is(err, hint.NotFound)) {
		return err
	}
	managed, err := s.folder().Manage()
	if err != nil {
		return err
	}
	defer managed.Close()
	name := hint.ShellWord(s.Name)
	unmerged := hint.Because(hint.Unmerged, fmt.Errorf("%q has work that is not merged", s.Name),
		fmt.Sprintf("see `hutch diff %s`; then `hutch stop %[1]s` and `hutch merge %[1]s`, or add --force", name))
	// Asked first, so that a refusal ends no process.
	var diff work.Diff
	if !force && s.Ask(ctx, control.Request{Op: control.OpDiff}, &diff) == nil && len(diff.Files)+len(diff.Commits)+len(diff.Flags) > 0 {
		return unmerged
	}
	held, err := s.quiet().hold(ctx, "it was stopped to be removed")
	if err != nil {
		return err
	}
	defer held.Close()
	s.sweep()
	machine := s.Host.Machine(ctx)
	work.Recover(machine)
	if !work.DropIfUnchanged(machine, s.Name) {
		if !force {
			return unmerged
		}
		if err := work.Discard(machine, s.Name); err != nil {
			return err
		}
		s.Notify("its work is discarded; for seven days, `hutch undo " + name + "` brings that back")
	}
	if err := s.removePod(ctx); err != nil {
		return err
	}
	s.leaveMachines(ctx)
	// Before the record, so that a kill leaves a sandbox to remove again, and not a container that nothing lists.
	if _, left := s.Host.SweepContainers(ctx, true, s.Name); len(left) > 0 {
		s.Notify("`hutch prune` will try again to remove " + hint.List(left))
	}
	return s.folder().Remove()
}

// leaveMachines needs the sandbox's record. A machine that cannot be reached is no reason to keep that.
func (s Sandbox) leaveMachines(ctx context.Context) {
	if spec, err := s.folder().AnySpec(); err == nil {
		if err := s.Host.LeaveMachines(ctx, s.Name, spec.Created); err != nil {
			s.Notify(err.Error())
		}
	}
}
