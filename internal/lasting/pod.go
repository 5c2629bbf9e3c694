package lasting

import (
	"context"
	"fmt"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
)

func (s Sandbox) inPod() bool {
	spec, _ := s.folder().AnySpec()
	return keeper.OutlivesMachine(spec.Policy.Backend)
}

// stopPod ends one that has no keeper, or whose keeper could not reach the cluster.
func (s Sandbox) stopPod(ctx context.Context, asleep bool) error {
	held, err := s.folder().Hold()
	if err != nil {
		return nil // it has been woken since
	}
	defer held.Close()
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	state, err := s.folder().State()
	if err != nil || asleep && state.Saved == nil && !state.Asleep {
		return err
	}
	if state.Saved != nil && state.Saved.Superseded {
		return hint.Because(hint.Running, fmt.Errorf("another keeper has taken %q over", s.Name), "ask the hutchd that has it now, or first take it back with `hutch wake`")
	}
	if err := s.Host.StopPod(ctx, spec, false); err != nil {
		return fmt.Errorf("delete its pod: %w", err)
	}
	if state.Saved == nil && !state.Asleep {
		return nil
	}
	state.Running, state.Asleep = false, asleep
	return s.folder().WriteState(state.Unsaved("its pod was deleted"))
}

// removePod comes before the record goes, which alone leads to the volume.
func (s Sandbox) removePod(ctx context.Context) error {
	if !s.inPod() {
		return nil
	}
	spec, err := s.folder().AnySpec()
	if err == nil {
		err = s.Host.StopPod(ctx, spec, true)
	}
	if err != nil {
		return hint.Wrap(fmt.Errorf("delete the pod and the volume of %q: %w", s.Name, err), "if that cluster is gone for good, delete "+s.folder().Dir)
	}
	return nil
}

// SweepDrafts deletes the pods and volumes of sandboxes whose making was cut short. It returns what it could not.
func SweepDrafts(ctx context.Context, host keeper.Host) (left []string) {
	for _, folder := range host.Store.Folders() {
		spec, err := folder.AnySpec()
		if err != nil || !spec.Draft || !keeper.OutlivesMachine(spec.Policy.Backend) {
			continue
		}
		held, err := folder.Hold()
		if err != nil {
			continue
		}
		if s := (Sandbox{Host: host, Name: spec.Name}); !folder.IsLasting() {
			if err := s.removePod(ctx); err != nil {
				left = append(left, err.Error())
			}
		}
		held.Close()
	}
	return left
}
