package firecracker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/vm"
)

// Save implements vm.Saver. Firecracker writes out all of the memory, so the disk needs that much room for a moment.
// Its snapshots of only what was touched are still a preview.
func (m *machine) Save(ctx context.Context, dir string) error {
	if err := m.spec.CheckSaving(); err != nil {
		return err
	}
	m.line.mu.Lock()
	defer m.line.mu.Unlock()
	if err := cmp.Or(context.Cause(ctx), context.Cause(m.life)); err != nil {
		return fmt.Errorf("save the VM: %w", err)
	}
	files, err := m.home.newSnapshot()
	if err != nil {
		return fmt.Errorf("save the VM: %w", err)
	}
	err = m.save(ctx, files, dir)
	if files.Close(); err == nil {
		return m.Close()
	}
	if stuck := m.carryOn(context.WithoutCancel(ctx)); stuck != nil {
		// Whoever waits on the line would otherwise wait for ever.
		m.Close()
		return m.Explain(fmt.Errorf("save the VM: %w; and it could not go on: %w", err, stuck))
	}
	return fmt.Errorf("save the VM: %w", err)
}

func (m *machine) save(ctx context.Context, files snapshot, dir string) error {
	create := put("/snapshot/create", object{"snapshot_type": "Full", "snapshot_path": m.inside(stateFile), "mem_file_path": m.inside(memoryFile)})
	if err := m.send(ctx, setState("Paused"), create); err != nil {
		return err
	}
	state, err := io.ReadAll(io.LimitReader(files.state, vm.MostState))
	if err = cmp.Or(err, vm.SyncDisk(m.spec.Data)); err != nil {
		return err
	}
	if info, err := files.memory.Stat(); err != nil || info.Size() != m.spec.Memory || len(state) == 0 {
		return cmp.Or(err, fmt.Errorf("the snapshot is not of a machine with %d MiB", m.spec.Memory>>20))
	}
	return vm.WriteSaved(ctx, dir, m.kind, files.memory, state)
}

// carryOn undoes a save, however far that came. The guest may or may not have been told to drop the line, so it is cut anyway.
func (m *machine) carryOn(ctx context.Context) error {
	m.line.conn.Close()
	if err := m.send(ctx, setState("Resumed")); err != nil {
		return err
	}
	// The init listens already, or never will.
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return m.connect(ctx)
}

// passing finds the errors that are the host's, not the snapshot's: EPERM, ENOMEM, EACCES, EBUSY, ENFILE and EMFILE.
var passing = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\(os error (1|12|13|16|23|24)\)`) })

// load gives Firecracker a sparse file. It maps that privately, so a page that the guest then writes is in memory only once.
func (m *machine) load(ctx context.Context, saved *vm.Saved) error {
	files, err := m.home.newSnapshot()
	if err != nil {
		return err
	}
	defer files.Close()
	_, err = files.state.Write(saved.State)
	if err = cmp.Or(err, files.memory.Truncate(m.spec.Memory)); err != nil {
		return err
	}
	if err := saved.Load(ctx, files.memory); err != nil {
		return err
	}
	// A Firecracker that does not even start says nothing about the snapshot.
	probe, err := m.dial(ctx, apiSocket)
	if err != nil {
		return err
	}
	probe.Close()
	err = m.send(ctx, put("/snapshot/load", object{
		"snapshot_path": m.inside(stateFile), "mem_backend": object{"backend_type": "File", "backend_path": m.inside(memoryFile)}, "resume_vm": true,
	}))
	if err == nil || ctx.Err() != nil || passing().MatchString(m.Explain(err).Error()) {
		return err
	}
	return fmt.Errorf("%w: %w", vm.ErrDamaged, err)
}
