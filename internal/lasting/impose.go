package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hutch/hutch/internal/store"
)

// Impose stops a sandbox and rewrites its records, whether or not it can then start. It is for whoever stands above its owner.
func (s Sandbox) Impose(ctx context.Context, why string, change func(*store.Spec, *store.State)) error {
	if _, err := s.Spec(); err != nil {
		return err
	}
	managed, err := s.folder().Manage()
	if err != nil {
		return err
	}
	defer managed.Close()
	held, err := s.hold(ctx, why)
	if err != nil {
		return err
	}
	defer held.Close()
	s.sweep()
	spec, err := s.Spec()
	state, stateErr := s.folder().State()
	if err = cmp.Or(err, stateErr); err != nil {
		return err
	}
	if err := s.Host.StopPod(ctx, spec, false); err != nil { // it may have had no keeper
		return fmt.Errorf("delete its pod: %w", err)
	}
	// Saved processes would go on under the old policy.
	state = state.Unsaved(why)
	state.Running, state.Asleep = false, false
	change(&spec, &state)
	return cmp.Or(s.folder().WriteState(state), os.RemoveAll(s.folder().Path(store.Memory)), s.folder().WriteSpec(spec))
}

// Abandon deletes a folder whose sandbox is now another machine's to keep. Its keeper is killed, since one that stopped would end it.
func Abandon(ctx context.Context, folder store.Folder) error {
	for deadline := time.Now().Add(handOverTimeout); ; time.Sleep(10 * time.Millisecond) {
		held, err := folder.Hold()
		if err == nil {
			defer held.Close()
			return folder.Remove()
		} else if !errors.Is(err, store.ErrInUse) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		// One that answers has written its own id there.
		if folder.Answers() {
			if record, err := folder.Record(); err == nil && record.PID > 0 {
				if process, err := os.FindProcess(record.PID); err == nil {
					_ = process.Kill()
				}
			}
		}
	}
}
