package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/admit"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/control"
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
