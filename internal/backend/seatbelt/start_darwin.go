package seatbelt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// sandboxExec is never looked for in PATH, which a sandbox may have written to.
const sandboxExec = "/usr/bin/sandbox-exec"

// Start starts the guest under a profile of its own.
func (Backend) Start(_ context.Context, plan backend.Plan) (backend.Wall, error) {
	if err := check(plan); err != nil {
		return nil, err
	}
	program, err := filepath.EvalSymlinks(plan.Program)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(plan.Owner.Dir, 0o700); err != nil {
		return nil, err
	}
	r, err := speller(folderPath).rulesFor(program, plan)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, fmt.Errorf("open the gate's port: %w", err)
	}
	r.port, r.badge = listener.Addr().(*net.TCPAddr).AddrPort().Port(), "hutch.sandbox."+rand.Text()
	w := &wall{listener: listener}
	if err := w.launch(r, plan.Owner.Dir); err != nil {
		listener.Close()
		return nil, err
	}
	if plan.Limits == (backend.Limits{}) {
		return w, nil
	}
	return governed{w, govern.New(plan, sight{w.table}, nil)}, nil
}

// wall is a running sandbox.
type wall struct {
	*child.Process
	// listener is held while any process lives, or another program could take the one port that is open to it.
	listener *net.TCPListener
	table    *procs.Table
	closing  sync.Once
}

func (w *wall) launch(r rules, dir string) error {
	p, err := compile(r)
	if err != nil {
		return err
	}
	socket, err := w.listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	w.Process, err = child.Launch{
		Through: append([]string{sandboxExec}, p.arguments()...), Program: r.program, Entry: Entry, Args: []string{dir}, Files: []*os.File{socket},
	}.Start()
	if err != nil {
		return hint.Wrap(fmt.Errorf("start the sandbox: %w", err), "--backend image:IMAGE uses a container instead")
	}
	k := xnu{r.badge}
	guest, found := k.one(w.PID)
	if !found {
		defer w.Process.Close()
		return errors.New("the guest cannot be watched: " + w.LastWords())
	}
	w.table = &procs.Table{System: newFamily(k, guest)}
	return nil
}

// LastWords explains the commonest failure.
func (w *wall) LastWords() string { return explain(w.Process.LastWords()) }

// Close does not rely on the guest, which any process inside can kill.
func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		w.table.List() // while their parents still tell
		err = w.Process.Close()
		w.table.End(procs.Any, 0)
		w.listener.Close()
	})
	return err
}

// governed is a wall with limits.
type governed struct {
	*wall
	*govern.Governor
}

var _ backend.Governor = governed{}

func (g governed) Resize(limits backend.Limits) error {
	if err := checkLimits(limits); err != nil {
		return err
	}
	return g.Governor.Resize(limits)
}

type sight struct{ table *procs.Table }

func (s sight) Processes() *procs.Table { return s.table }

// Space knows of none: no folder is in memory.
func (sight) Space(dirs ...string) []link.Space { return make([]link.Space, len(dirs)) }
