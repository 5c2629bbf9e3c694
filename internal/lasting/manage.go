package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/admit"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
	"github.com/hutch/hutch/internal/work"
)

// Create makes a sandbox and starts it. If that fails, nothing is left. seed, if set, gives it its secrets.
func (s Sandbox) Create(ctx context.Context, asked policy.Policy, ifMissing bool, seed *vault.Scope) error {
	if ifMissing && s.folder().IsLasting() {
		_, err := s.Spec()
		return err
	}
	asked, hides, err := keeper.AbsorbFile(asked)
	if err != nil {
		return err
	}
	if asked = keeper.WithJoinedPath(asked); asked.Workspace == "" && asked.Dir == "" && !keeper.Visits(asked.Backend) {
		asked.Workspace = string(policy.Private)
	} else if asked.Workspace != string(policy.Private) {
		asked.Dir = cmp.Or(asked.Dir, ".")
	}
	settled, err := s.settle(asked)
	if err != nil {
		return err
	}
	if _, notice, _ := s.Host.Resolve(asked); notice != "" {
		s.Notify(notice)
	}
	spec := keeper.NewSpec(s.Host, settled)
	spec.HideIfThere = hostpath.Names(hides)
	err = s.build(ctx, spec, seed, nil)
	if ifMissing && hint.Is(err, hint.Exists) {
		return nil
	}
	return err
}

func (s Sandbox) settle(asked policy.Policy) (policy.Policy, error) {
	settled, err := keeper.Settle(s.Host, asked)
	if err != nil {
		return settled, err
	}
	return keeper.FixShape(s.Host, settled)
}

// seedVault returns what takes the secrets away again.
func (s Sandbox) seedVault(from *vault.Scope) (undo func(), err error) {
	v, own := vault.Vault{Store: s.Host.Store}, vault.Sandbox(s.Host.Store, s.Name)
	var names []string
	if from != nil {
		names, err = v.Copy(*from, own)
	}
	return func() {
		for _, name := range names {
			_ = v.Remove(own, name) // `secret ls` shows what stays
		}
	}, err
}

// build makes a sandbox from spec. seed and fill, if set, give it its secrets and its files first.
func (s Sandbox) build(ctx context.Context, spec store.Spec, seed *vault.Scope, fill func() error) error {
	if s.Name == "" {
		return hint.Wrap(errors.New("a sandbox needs a name"), "any printable text will do, such as a conversation's id")
	}
	settings, err := config.Load(s.Host.ConfigFile())
	if err = cmp.Or(store.CheckName(s.Name), err); err != nil {
		return err
	}
	managed, err := s.folder().Manage()
	if err != nil {
		return hint.Wrap(err, "free some space, or set HUTCH_HOME to a folder on another disk")
	}
	defer managed.Close()
	if err := s.checkNameIsFree(ctx, spec, fill == nil); err != nil {
		return err
	}
	slot, err := admit.Queue{
		Dir: filepath.Join(s.Host.Store.Root(), "slots", "building"), Size: settings.Admission.Building, Patience: settings.Admission.Wait.Duration,
		Owner: s.Name, Member: s.Host.Store.MemberID(), Since: time.Now(), Doing: "building", Waiting: s.Notify,
	}.Wait(ctx)
	if err != nil {
		return err
	}
	defer slot.Close()
	spec.Name, spec.Created, spec.Draft = s.Name, time.Now().UTC(), true
	unseed, err := s.seedVault(seed)
	if err == nil {
		err = s.draft(ctx, spec, fill)
	}
	if err == nil && fill == nil {
		var c *control.Conn
		if c, err = s.open(ctx, s.folder().AnySpec, control.Request{Op: control.OpWake}, nil); err == nil {
			c.Close()
		}
	}
	if err != nil && !s.folder().IsLasting() {
		if held, holdErr := s.hold(context.WithoutCancel(ctx), ""); holdErr == nil {
			defer held.Close()
			if !s.folder().IsLasting() {
				unseed()
				s.leaveMachines(context.WithoutCancel(ctx))
				// The draft alone leads prune to a volume that is left.
				if s.removePod(context.WithoutCancel(ctx)) == nil {
					_ = s.folder().Clear() // or else prune will
				}
				s.Host.SweepContainers(context.WithoutCancel(ctx), true)
			}
		}
	}
	return err
}

func (s Sandbox) checkNameIsFree(ctx context.Context, spec store.Spec, adoptsCopy bool) error {
	f, name := s.folder(), hint.ShellWord(s.Name)
	// A create that was killed may have left its keeper at work, whose answer settles it.
	_, draftErr := f.AnySpec()
	if draftErr == nil && !f.IsLasting() {
		held, err := s.hold(ctx, "")
		if err != nil {
			return err
		}
		held.Close()
	}
	machine := s.Host.Machine(ctx)
	for _, notice := range work.Recover(machine) {
		s.Notify(notice)
	}
	switch {
	case f.IsLasting():
		return hint.Because(hint.Exists, fmt.Errorf("a sandbox named %q exists", s.Name), "use it with `hutch exec "+name+"`, add --if-missing, or choose another name")
	case draftErr != nil && (f.Has(store.OwnFiles) || f.Has(store.Image)):
		return hint.Because(hint.PathExists, fmt.Errorf("%s has the files of a sandbox named %q, but not its record", f.Dir, s.Name), "move them away, or choose another name")
	case f.Answers():
		return hint.Because(hint.Running, fmt.Errorf("a run named %q is going on", s.Name), "choose another name")
	case work.IsWaiting(machine, s.Name) && (!adoptsCopy || spec.Policy.Workspace != string(policy.Copy)):
		return hint.Because(hint.PathExists, fmt.Errorf("work is waiting under the name %q", s.Name),
			fmt.Sprintf("go on with it by adding --copy, or first `hutch merge %s` or `hutch discard %[1]s`", name))
	}
	return nil
}

// draft records a sandbox before it has any files, so that whatever a kill leaves is known for a leftover.
func (s Sandbox) draft(ctx context.Context, spec store.Spec, fill func() error) error {
	held, err := s.hold(ctx, "")
	if err != nil {
		return err
	}
	defer held.Close()
	f := s.folder()
	if err := s.removePod(ctx); err != nil {
		return err
	}
	if err := f.Clear(); err != nil {
		return err
	}
	if err := f.WriteSpec(spec); err != nil || fill == nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	spec.Draft = false
	return f.WriteSpec(spec)
}

// Fork makes a stopped duplicate, with the files, the secrets and the processes that restart.
func (s Sandbox) Fork(ctx context.Context, name string) error {
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	if keeper.OutlivesMachine(spec.Policy.Backend) {
		return hint.Because(hint.Unsupported, fmt.Errorf("%q cannot be forked: its files are on a volume of the cluster's", s.Name), "create another, and carry files over with `hutch cp`")
	}
	fork := Sandbox{Host: s.Host, Name: name, Notify: s.Notify}
	spec.Policy.Publish = slices.Clone(spec.Policy.Publish)
	for i, text := range spec.Policy.Publish {
		if port, _ := policy.ParsePort(text); port.Host != 0 {
			spec.Policy.Publish[i] = fmt.Sprint("0:", port.Inside)
		}
	}
	if mode, _ := policy.ParseWorkspaceMode(spec.Policy.Workspace); mode == policy.Live {
		s.Notify(fmt.Sprintf("both edit %s in place; `hutch set %s --copy` gives the new one a copy", spec.Policy.Dir, hint.ShellWord(name)))
	}
	if keeper.UsesEngine(spec.Policy.Backend) && !keeper.Visits(spec.Policy.Backend) {
		s.Notify("the new one gets a container of its own, without what was installed outside the home and the workspace")
	} else if keeper.JoinedPath(spec.Policy.Backend) != "" {
		s.Notify("the new one starts from the machine's own root, without what was installed outside the home and the workspace")
	}
	return fork.build(ctx, spec, new(vault.Sandbox(s.Host.Store, s.Name)), func() error {
		still, err := s.HoldStill(ctx)
		if err != nil {
			return err
		}
		defer still.Close()
		err = fork.fillFrom(ctx, s)
		if c, frozen := still.(*control.Conn); frozen && c.Gone() {
			return hint.Because(hint.Running, fmt.Errorf("%q stopped while it was copied", s.Name), "try again")
		}
		return err
	})
}

// HoldStill freezes a running sandbox, or keeps a stopped one from starting, until the result is closed.
func (s Sandbox) HoldStill(ctx context.Context) (io.Closer, error) {
	if held, err := s.folder().Hold(); !errors.Is(err, store.ErrInUse) {
		return held, err
	}
	if socket, err := s.folder().Dial(); err == nil {
		c := control.Over(socket)
		if err = c.Ask(ctx, control.Request{Op: control.OpHold}, s.Notify, nil); err == nil {
			return c, nil
		}
		if socket.Close(); !errors.Is(err, control.ErrNoKeeper) {
			return nil, err
		}
	}
	return nil, hint.Because(hint.Running, fmt.Errorf("%q is starting or stopping", s.Name), "try again in a moment")
}

func (s Sandbox) fillFrom(ctx context.Context, source Sandbox) error {
	from, to := source.folder(), s.folder()
	for _, entry := range []string{store.OwnFiles, store.Image, store.Seeds} {
		if !from.Has(entry) {
			continue
		}
		if err := disk.Clone(from.Dir, to.Dir, entry); err != nil {
			return fmt.Errorf("copy its files: %w", err)
		}
	}
	state, err := from.State()
	if err != nil {
		return err
	}
	restarting := slices.DeleteFunc(state.Unsaved("").Processes, func(p store.Process) bool { return !p.Restart })
	for i := range restarting {
		restarting[i].Reason = "it was forked"
	}
	if err := to.WriteState(store.State{Reason: "it was forked from " + source.Name, LastID: state.LastID, Processes: restarting}); err != nil {
		return err
	}
	if spec, _ := to.AnySpec(); spec.Policy.Workspace != string(policy.Copy) {
		return nil
	}
	return work.Fork(s.Host.Machine(ctx), source.Name, s.Name)
}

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
	if err := s.folder().Remove(); err != nil {
		return err
	}
	if _, left := s.Host.SweepContainers(ctx, true); len(left) > 0 {
		s.Notify("`hutch prune` will try again to remove " + hint.List(left))
	}
	return nil
}

// leaveMachines needs the sandbox's record. A machine that cannot be reached is no reason to keep that.
func (s Sandbox) leaveMachines(ctx context.Context) {
	if spec, err := s.folder().AnySpec(); err == nil {
		if err := s.Host.LeaveMachines(ctx, s.Name, spec.Created); err != nil {
			s.Notify(err.Error())
		}
	}
}

// quiet drops the notice that a stopped sandbox's copy is kept, where something is about to become of it.
func (s Sandbox) quiet() Sandbox {
	notify := s.Notify
	s.Notify = func(notice string) {
		if !strings.HasPrefix(notice, work.CopyIsKept) {
			notify(notice)
		}
	}
	return s
}
