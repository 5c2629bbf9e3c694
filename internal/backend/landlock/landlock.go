//go:build linux

// Package landlock builds a wall that needs no namespaces. Landlock confines files, seccomp the rest,
// and the keeper's process makes every socket call on the sandbox's behalf, since Landlock knows no addresses.
package landlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// Entry is the hidden command that must call Enter.
const Entry = "__landlock-guest"

// Backend is the landlock backend.
type Backend struct{}

// Enforces all but a kernel of its own.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}

// Traits implements backend.InPlace.
func (Backend) Traits() backend.Traits { return backend.Traits{} }

// Caveats are mostly what a namespace would have hidden.
func (Backend) Caveats(plan backend.Plan) []string {
	caveats := []string{
		"the kernel is shared: the wall does not stop a kernel exploit",
		"any file of yours can be seen to exist, with its size and times, and new names in a folder can be watched for; other processes' command lines can be read",
		"a server inside listens on the host's own loopback, where anyone on this machine can reach it",
		"/tmp, /dev/shm, System V IPC, UDP and IPv6 addresses are shut, chown changes nothing, and sandboxes cannot start inside this one",
	}
	if plan.Limits == (backend.Limits{}) {
		return caveats
	}
	// A guest that gets no orders shows how the limits would be held.
	guest, err := child.Start(plan.Program, Entry, &syscall.SysProcAttr{})
	if err != nil {
		return caveats
	}
	plan.Limits.NeedCPUs = false
	w := newWall(guest)
	defer w.Close()
	w.Local, _ = govern.NewLocal(plan, w.sight, guest.PID, os.Geteuid())
	return append(caveats, w.Caveats()...)
}

type wall struct {
	*child.Process
	*govern.Local // nil without limits
	sight         sight
	supervisor    *supervisor
	closing       sync.Once
}

func newWall(guest *child.Process) *wall {
	return &wall{Process: guest, sight: sight{&procs.Table{Source: procs.Family(guest.PID)}}}
}

// Transport has no descriptors, since the guest rewrites a request to its proxy.
func (w *wall) Transport() link.Transport {
	return link.Transport{Stream: w.Process.Transport().Stream}
}

// Close ends the others first. There is no namespace to take them with the guest.
func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		w.sight.table.End(procs.Any, 0)
		err = w.Process.Close()
		w.Release()
	})
	return err
}

// Knocked implements backend.Knocker.
func (w *wall) Knocked() bool {
	return slices.ContainsFunc(capture.Listeners(), func(l capture.Listener) bool { return l.Waiting && w.supervisor.sockets.allOwn([]uint64{l.Inode}) })
}

type sight struct{ table *procs.Table }

func (s sight) Processes() *procs.Table { return s.table }

// Space knows none, since no folder is in memory.
func (sight) Space(dirs ...string) []link.Space { return make([]link.Space, len(dirs)) }

// Start builds the wall.
func (Backend) Start(ctx context.Context, plan backend.Plan) (_ backend.Wall, err error) {
	abi, err := kernelABI()
	if err != nil {
		return nil, err
	}
	guest, err := child.Start(plan.Program, Entry, &syscall.SysProcAttr{})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", plan.Program, err)
	}
	w := newWall(guest)
	defer context.AfterFunc(ctx, func() { guest.Close() })()
	if plan.Limits != (backend.Limits{}) {
		w.Local, err = govern.NewLocal(plan, w.sight, guest.PID, os.Geteuid())
	}
	if err == nil {
		err = w.build(plan, abi)
	}
	if err == nil {
		return w, nil
	}
	defer w.Close()
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		err = hint.Wrap(fmt.Errorf("%s ended while it built the sandbox: %s", plan.Program, guest.LastWords()), "`hutch doctor` checks what this machine can do")
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}

func (w *wall) build(plan backend.Plan, abi int) error {
	transport := w.Process.Transport()
	channel := link.NewChannel(transport.Stream)
	o := orders{ABI: abi, Dir: []byte(plan.Owner.Dir), Key: [2]uint32{randomWord(), randomWord()}}
	door, err := w.Door()
	files := door.Tasks
	defer func() {
		for _, file := range files {
			file.Close()
		}
	}()
	if o.Tasks, o.Cgroup = len(files), door.Dir != ""; o.Cgroup && err == nil {
		var dir *os.File
		dir, err = os.OpenFile(door.Dir, unix.O_PATH, 0)
		files = append(files, dir)
	}
	if err != nil {
		return err
	}
	terminals := openTerminals(plan)
	files, o.Terminals = append(files, terminals...), len(terminals)
	rules, err := newRuleset(plan, abi, terminals)
	if err != nil {
		return err
	}
	defer rules.Close()
	if err := cmp.Or(channel.Send(link.TypePlan, o), link.SendDescriptor(transport.Descriptors, []byte{0}, rules)); err != nil {
		return err
	}
	_, listener, err := link.ReceiveDescriptor(transport.Descriptors, 1)
	if listener == nil {
		return cmp.Or(err, io.EOF)
	}
	w.supervisor = newSupervisor(plan, w.PID)
	go w.supervisor.serve(listener)
	err = channel.Send(link.TypePlan, o)
	for _, file := range files {
		err = cmp.Or(err, link.SendDescriptor(transport.Descriptors, []byte{0}, file))
	}
	if err != nil {
		return err
	}
	return channel.AwaitReply()
}

func randomWord() uint32 {
	var word [4]byte
	_, _ = rand.Read(word[:])
	return binary.NativeEndian.Uint32(word[:])
}

// openTerminals makes the first ones now, so that a rule can name them and /dev/stdout can be opened again.
// A rule for all of /dev/pts would open the user's other terminals too.
func openTerminals(plan backend.Plan) (masters []*os.File) {
	count := 1
	if plan.Owner.Lasting {
		count = 8
	}
	for range count {
		if master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err == nil {
			masters = append(masters, master)
		}
	}
	return masters
}
