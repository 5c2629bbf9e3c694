// Package lasting is the side of a lasting sandbox that commands see: it
// creates, changes and removes one, and reaches its keeper, starting that if need be.
package lasting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/cgroup"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/work"
)

// handOverTimeout is how long a keeper that is stopping may take to free its name.
const handOverTimeout = 2 * time.Minute

// Sandbox is a name on this machine. It need not exist.
type Sandbox struct {
	Host keeper.Host
	Name string
	// Notify is given what a person should know.
	Notify func(string)
	// Tunnel, if set, leads to a server that will Pass a request on. Only what streams may then be used.
	Tunnel func(ctx context.Context, name string) (relay.Conn, error)
}

func (s Sandbox) folder() store.Folder { return s.Host.Store.Folder(s.Name) }

// Spec returns what the sandbox is made from.
func (s Sandbox) Spec() (store.Spec, error) {
	spec, err := s.folder().Spec()
	if errors.Is(err, fs.ErrNotExist) {
		return spec, s.unknown()
	}
	if err != nil {
		return spec, hint.Wrap(err, fmt.Sprintf("its files are in %s; `hutch rm --force %s` deletes them", s.folder().Dir, hint.ShellWord(s.Name)))
	}
	return spec, nil
}

func (s Sandbox) unknown() error {
	var names []string
	for _, folder := range s.Host.Store.Folders() {
		if folder.IsLasting() {
			names = append(names, folder.Name())
		}
	}
	next := "`hutch ls` lists them, and `hutch create " + hint.ShellWord(s.Name) + "` makes one"
	if work.IsWaiting(s.Host.Machine(context.Background()), s.Name) {
		next = "a run's work waits under that name: `hutch merge` or `hutch discard` it"
	} else if nearest := hint.Nearest(fmt.Sprintf("%.200s", s.Name), names); nearest != "" {
		next = "did you mean " + hint.ShellWord(nearest) + "?"
	}
	return hint.Because(hint.NotFound, fmt.Errorf("there is no sandbox named %.200q", s.Name), next)
}

// Ask makes a Request of the keeper, if one runs. Otherwise it fails with control.ErrNoKeeper.
func (s Sandbox) Ask(ctx context.Context, request control.Request, result any) error {
	return control.Ask(ctx, s.folder(), request, s.Notify, result)
}

// Do is Ask, but starts a keeper if none runs.
func (s Sandbox) Do(ctx context.Context, request control.Request, result any) error {
	c, err := s.open(ctx, s.Spec, request, result)
	if err == nil {
		c.Close()
	}
	return err
}

// open returns the connection of a Request that has been answered.
func (s Sandbox) open(ctx context.Context, spec func() (store.Spec, error), request control.Request, result any) (*control.Conn, error) {
	if s.Tunnel != nil {
		return s.openThere(ctx, request, result)
	}
	deaths := 0
	for deadline, wait := time.Now().Add(handOverTimeout), time.Millisecond; time.Now().Before(deadline); wait = min(2*wait, 200*time.Millisecond) {
		socket, err := s.folder().Dial()
		spawned := err != nil
		if spawned {
			if socket, err = s.spawn(spec); err != nil {
				return nil, err
			}
		}
		c := control.Over(socket)
		if err = c.Ask(ctx, request, s.Notify, result); err == nil {
			return c, nil
		}
		if c.Close(); !errors.Is(err, control.ErrNoKeeper) {
			return nil, err
		}
		if spawned && errors.Is(err, control.ErrHungUp) {
			if deaths++; deaths == 2 {
				return nil, s.endedAtStart()
			}
		}
		time.Sleep(wait)
	}
	return nil, hint.Because(hint.Running, fmt.Errorf("%q is held by another hutch", s.Name), "wait until that ends")
}

// spawn starts a keeper, and returns a connection to it.
func (s Sandbox) spawn(readSpec func() (store.Spec, error)) (*net.UnixConn, error) {
	spec, err := readSpec()
	if err != nil {
		return nil, err
	}
	process := child.Detached{Program: s.Host.Program, Args: []string{keeper.Entry, s.Host.Store.Dir, s.Name}, Env: []string{keeper.OneProcessor}}
	if log, err := os.OpenFile(s.folder().Path(store.KeeperLog), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		defer log.Close()
		process.Log = log
	}
	if os.Geteuid() == 0 && (spec.Draft && spec.Policy.Disk != "" || s.folder().Has(store.Image)) {
		mounting := process
		mounting.OwnMounts, mounting.Args = true, append(slices.Clone(process.Args), keeper.OwnMounts)
		if conn, err := mounting.Start(); err == nil {
			return conn, nil
		}
	}
	conn, err := process.Start()
	if errors.Is(err, child.ErrEnded) {
		return nil, s.endedAtStart()
	}
	if err != nil {
		return nil, fmt.Errorf("start a keeper: %w", err)
	}
	return conn, nil
}

func (s Sandbox) endedAtStart() error {
	return hint.Wrap(fmt.Errorf("the keeper of %q ended as it started", s.Name), "its last words are in "+s.folder().Path(store.KeeperLog))
}

// IfStarted makes a Request that a stopped sandbox has no need of, and reports whether it was running.
func (s Sandbox) IfStarted(ctx context.Context, request control.Request, result any) (bool, error) {
	s.awaitRun()
	err := s.Ask(ctx, request, result)
	if !errors.Is(err, control.ErrNoKeeper) {
		return true, err
	}
	if !s.folder().IsLasting() {
		return false, s.unknown()
	}
	return false, nil
}

// hold stops the sandbox, and keeps it stopped until the result is closed.
func (s Sandbox) hold(ctx context.Context, why string) (io.Closer, error) {
	// A keeper has freed the name by the time it answers, so the first wait is none.
	for deadline, wait := time.Now().Add(handOverTimeout), time.Duration(0); ; wait = 5 * time.Millisecond {
		held, err := s.folder().Hold()
		if !errors.Is(err, store.ErrInUse) {
			return held, err
		}
		if err := s.Ask(ctx, control.Request{Op: control.OpStop, Why: why}, nil); err != nil && !errors.Is(err, control.ErrNoKeeper) {
			return nil, err
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, hint.Because(hint.Running, fmt.Errorf("%q did not stop", s.Name), "`hutch stats` names its keeper's process, which can be killed")
		}
		time.Sleep(wait)
	}
}

// Stop returns once a sandbox, or a run, has ended and kept its work.
func (s Sandbox) Stop(ctx context.Context) error {
	started, err := s.IfStarted(ctx, control.Request{Op: control.OpStop}, nil)
	if err != nil || started && s.folder().IsLasting() && !s.inPod() {
		return err
	}
	// A run answers before it has kept its work, and a keeper that is stopping does not answer.
	for deadline := time.Now().Add(handOverTimeout); s.folder().IsHeld() && !s.folder().Answers() && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	if s.folder().IsLasting() && s.inPod() {
		return s.stopPod(ctx, false)
	}
	if !started {
		s.sweep()
		return cmp.Or(s.dropSaved(), ctx.Err())
	}
	return ctx.Err()
}

// Sleep does nothing to a sandbox that has stopped.
func (s Sandbox) Sleep(ctx context.Context) error {
	_, err := s.IfStarted(ctx, control.Request{Op: control.OpSleep}, nil)
	if err == nil && s.inPod() {
		return s.stopPod(ctx, true)
	}
	return err
}

// dropSaved ends the processes of a sandbox that sleeps on disk with no keeper.
func (s Sandbox) dropSaved() error {
	if state, _ := s.folder().State(); state.Saved == nil {
		return nil
	}
	held, err := s.folder().Hold()
	if err != nil {
		return hint.Because(hint.Running, fmt.Errorf("%q is waking", s.Name), "try again")
	}
	defer held.Close()
	state, err := s.folder().State()
	if state.Running = false; err == nil {
		err = s.folder().WriteState(state.Unsaved("it was stopped by `hutch stop`"))
	}
	return cmp.Or(err, os.RemoveAll(s.folder().Path(store.Memory)))
}

// sweep ends what a killed keeper has left frozen.
func (s Sandbox) sweep() {
	state, _ := s.folder().State()
	cgroup.Sweep(state.Cgroups...)
}

// Sweep does so for every sandbox, and returns the cgroups that it removed and those that would not go.
func Sweep(host keeper.Host) (removed, left []string) {
	var known []string
	for _, folder := range host.Store.Folders() {
		if state, _ := folder.State(); state.Running {
			known = append(known, state.Cgroups...)
		}
	}
	return cgroup.Sweep(known...)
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
