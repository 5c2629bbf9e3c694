//go:build linux

// Package native builds a wall from Linux namespaces and seccomp, with no root,
// daemon or other program.
//
// Start runs outside. It clones the hutch program into new namespaces, where
// Enter builds the file system, gives up its privileges and becomes the guest.
package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
	"github.com/hutch/hutch/internal/spawn"
)

// Entry is the hidden command that must call Enter.
const Entry = spawn.NativeEntry

// Backend is the native backend.
type Backend struct{}

// Enforces all but a kernel of its own.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}

// Caveats depend on who starts the sandbox, and on the file systems in plan.
func (Backend) Caveats(plan backend.Plan) []string {
	caveats := []string{"the kernel is shared: the wall does not stop a kernel exploit"}
	who := callerIdentity()
	if who != asCaller {
		caveats = append(caveats, "started by root: chown succeeds but changes nothing; setuid bits and extended attributes cannot be set")
	}
	plan.Limits.NeedCPUs = false
	wall, err := begin(plan.Program, who, plan.User).finish(context.Background(), plan, who, true)
	if errors.Is(err, errCannotRemap) {
		caveats = append(caveats, fmt.Sprintf(
			"%v, so the sandbox runs as the host's root without capabilities: root's private files in /etc are masked, "+
				"those in other system folders are readable, /proc is read-only, and nested sandboxes cannot start", err))
		wall, err = begin(plan.Program, asMaskedRoot, plan.User).finish(context.Background(), plan, asMaskedRoot, true)
	}
	if err != nil {
		return caveats
	}
	defer wall.Close()
	if wall.Local != nil {
		caveats = append(caveats, wall.Caveats()...)
	}
	return caveats
}

// Start builds the wall.
func (Backend) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	who := callerIdentity()
	return begin(plan.Program, who, plan.User).start(ctx, plan, who)
}

// Warm makes the namespaces and loads the program, which is half of a start.
func (Backend) Warm(program string) (backend.Backend, func()) {
	w := warmBackend{who: callerIdentity(), spawned: make(chan spawned, 1)}
	go func() {
		w.spawned <- begin(program, w.who, caller())
		close(w.spawned)
	}()
	return w, func() {
		if unused := <-w.spawned; unused.guest != nil {
			unused.guest.Close()
		}
	}
}

type warmBackend struct {
	Backend
	who     identity
	spawned chan spawned
}

func (b warmBackend) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	if !isCaller(plan.User) {
		return b.Backend.Start(ctx, plan)
	}
	return (<-b.spawned).start(ctx, plan, b.who)
}

func (s spawned) start(ctx context.Context, plan backend.Plan, who identity) (backend.Wall, error) {
	w, err := s.finish(ctx, plan, who, false)
	if errors.Is(err, errCannotRemap) {
		w, err = begin(plan.Program, asMaskedRoot, plan.User).finish(ctx, plan, asMaskedRoot, false)
	}
	if err != nil {
		return nil, err
	}
	return w, nil
}

type wall struct {
	*child.Process
	*govern.Local // nil without limits
	sight         *sight
	closing       sync.Once
}

// Cover implements backend.Coverer.
func (w *wall) Cover(m backend.Mount) error {
	return mount.Cover(w.PID, unix.CLONE_NEWUSER|unix.CLONE_NEWNS, m.Target, m.Kind == backend.Hide)
}

func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		err = w.Process.Close()
		w.sight.close()
		w.Release()
	})
	return err
}

// spawned is a child in new namespaces that waits for its orders.
type spawned struct {
	guest *child.Process
	err   error
}

func begin(program string, who identity, user link.Account) spawned {
	var forked spawn.Child
	var guest *child.Process
	var err error
	ready := false
	if program == spawn.Self && who == callerIdentity() && isCaller(user) {
		forked, ready = spawn.TakeAhead()
	}
	if !ready {
		forked, err = spawn.Native(program, who.processAttributes(user))
	}
	if err == nil {
		guest, err = child.Adopt(forked)
	}
	if err != nil {
		return spawned{err: explainCloneFailure(program, who, err)}
	}
	return spawned{guest: guest}
}

// finish with probe set stops once it is known whether root can be remapped, and how limits are held.
func (s spawned) finish(ctx context.Context, plan backend.Plan, who identity, probe bool) (_ *wall, err error) {
	if s.err != nil {
		return nil, s.err
	}
	guest, w := s.guest, &wall{Process: s.guest, sight: &sight{guestPID: s.guest.PID}}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	defer context.AfterFunc(ctx, func() { guest.Close() })()

	plan.Mounts = withLayers(plan.Mounts)
	var trees map[int]*os.File
	switch who {
	case asRemappedRoot:
		trees, err = remapTrees(plan, guest.PID, probe)
		defer closeAll(trees)
	case asMaskedRoot:
		if !slices.ContainsFunc(plan.Mounts, func(m backend.Mount) bool { return m.Kind == backend.Image }) {
			plan.Mounts, err = withRootFilesHidden(plan.Mounts)
		}
	}
	if err == nil && plan.Limits != (backend.Limits{}) {
		uid := os.Geteuid()
		if who == asRemappedRoot {
			uid = spawn.UnprivilegedID
		}
		w.Local, err = govern.NewLocal(plan, w.sight, guest.PID, uid)
	}
	if err != nil || probe {
		return w, err
	}
	door, err := w.Door()
	for _, file := range door.Tasks {
		defer file.Close()
	}
	if err != nil {
		return nil, err
	}
	if err = sendOrders(guest.Transport(), plan, who, trees, door); err == nil {
		if plan.Trace != nil {
			takeTrace(guest.Transport(), plan.Trace)
		}
		err = link.NewChannel(guest.Transport().Stream).AwaitReply()
	}
	var refused link.RemoteError
	switch {
	case err == nil:
		return w, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.As(err, &refused):
		return nil, hint.Wrap(err, "`hutch doctor` checks what this machine can do")
	}
	return nil, hint.Wrap(fmt.Errorf("%s ended while it built the sandbox: %s", plan.Program, guest.LastWords()),
		"check that it is the hutch program, of the same version as its caller")
}

func explainCloneFailure(program string, who identity, err error) error {
	var errno syscall.Errno
	errors.As(err, &errno)
	switch errno {
	case unix.EPERM, unix.EINVAL, unix.ENOSPC, unix.EUSERS:
		if who == asRemappedRoot {
			// In a container, the unprivileged id may not exist.
			return fmt.Errorf("%w (no unprivileged id can be mapped: %w)", errCannotRemap, err)
		}
		return hint.Wrap(fmt.Errorf("this machine does not let you create user namespaces: %w", err),
			"`hutch doctor` names the setting that withholds them")
	}
	return fmt.Errorf("start %s: %w", program, err)
}

func closeAll(files map[int]*os.File) {
	for _, file := range files {
		file.Close()
	}
}
