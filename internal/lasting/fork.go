package lasting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
	"github.com/hutch/hutch/internal/work"
)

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
