//go:build linux || darwin

package qemu

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hutch/hutch/internal/vm"
)

// statePatience is for moving the state of the devices, which is under a megabyte.
const statePatience = 20 * time.Second

func withStatePatience(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, statePatience, fmt.Errorf("QEMU took over %v with the state of its devices", statePatience))
}

// Save implements vm.Saver. QEMU writes out only its devices: it would read all of the memory, and so make the host provide it.
func (m *machine) Save(ctx context.Context, dir string) error {
	if err := m.spec.CheckSaving(); err != nil {
		return err
	}
	m.saving.Lock()
	defer m.saving.Unlock()
	err := m.save(ctx, dir)
	if err == nil {
		return m.Close()
	}
	err = fmt.Errorf("save the VM: %w", m.explain(err))
	if stuck := m.carryOn(context.WithoutCancel(ctx)); stuck != nil {
		// Whoever waits on the line would otherwise wait for ever.
		m.Close()
		return fmt.Errorf("%w; and it could not go on: %w", err, stuck)
	}
	return err
}

func (m *machine) save(ctx context.Context, dir string) error {
	if err := m.control.run(ctx, "stop", nil); err != nil {
		return err
	}
	state, err := m.takeState(ctx)
	if err != nil {
		return err
	}
	if err := vm.SyncDisk(m.spec.Data); err != nil {
		return err
	}
	return vm.WriteSaved(ctx, dir, m.kind, m.memory, state)
}

// migrate has QEMU send or receive its state, and returns the other end. That closes when ctx ends.
func (m *machine) migrate(ctx context.Context, command string) (*net.UnixConn, error) {
	ours, theirs, err := vm.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	context.AfterFunc(ctx, func() { ours.Close() })
	if err := m.control.run(ctx, "migrate-set-capabilities", object{"capabilities": []object{{"capability": "x-ignore-shared", "state": true}}}); err != nil {
		return nil, err
	}
	if err := m.control.run(ctx, "getfd", object{"fdname": "state"}, theirs); err != nil {
		return nil, err
	}
	return ours, m.control.run(ctx, command, object{"uri": "fd:state"})
}

func migrationIsOver(status string) bool {
	return status == "completed" || status == "failed" || status == "cancelled" || status == ""
}

func (m *machine) takeState(ctx context.Context) ([]byte, error) {
	ctx, cancel := withStatePatience(ctx)
	defer cancel()
	stream, err := m.migrate(ctx, "migrate")
	if err != nil {
		return nil, err
	}
	state, err := io.ReadAll(io.LimitReader(stream, vm.MostState))
	// This fails a QEMU that has more to send.
	stream.Close()
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	result, err := m.control.await(ctx, "query-migrate", migrationIsOver)
	if err == nil && result.Status != "completed" {
		err = fmt.Errorf("QEMU could not write out its devices: %.200q", result.Why)
	}
	return state, err
}

// carryOn undoes a save, however far that came.
func (m *machine) carryOn(ctx context.Context) error {
	ctx, cancel := withStatePatience(ctx)
	defer cancel()
	if err := m.control.run(ctx, "migrate_cancel", nil); err != nil {
		return err
	}
	if _, err := m.control.await(ctx, "query-migrate", migrationIsOver); err != nil {
		return err
	}
	if _, err := m.control.await(ctx, "query-status", func(status string) bool { return status != "finish-migrate" }); err != nil {
		return err
	}
	return m.control.run(ctx, "cont", nil)
}

// resume runs a machine whose memory is in place.
func (m *machine) resume(ctx context.Context, state []byte) error {
	loading, cancel := withStatePatience(ctx)
	defer cancel()
	stream, err := m.migrate(loading, "migrate-incoming")
	if err != nil {
		return fmt.Errorf("restore the VM: %w", m.explain(err))
	}
	// A QEMU that refuses the state ends, and says why. It need not read the description that comes last.
	_, _ = stream.Write(state)
	_ = stream.CloseWrite()
	if _, err := m.control.await(loading, "query-status", func(status string) bool { return status != "inmigrate" }); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("%w: %w", vm.ErrDamaged, m.explain(err))
	}
	if err := m.control.run(ctx, "cont", nil); err != nil {
		return fmt.Errorf("restore the VM: %w", m.explain(err))
	}
	return nil
}
