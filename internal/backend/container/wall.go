package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
)

// wall is a running container.
type wall struct {
	managed
	*govern.Governor
	remote    govern.Remote
	owner     backend.Owner
	user      link.Account
	lending   sync.Once
	name      string
	layout    layout
	entry     *entry
	guest     *piped
	helpers   sync.WaitGroup
	transport link.Transport
	// made means that the container is new, and discard that it should go even if its owner lasts.
	made, discard bool
	// sameKernel is false in a virtual machine, and under a runtime such as runsc.
	sameKernel bool
	closing    sync.Once

	// freezing guards frozen, which is what the keeper has asked for.
	freezing sync.Mutex
	frozen   bool

	// measuring guards the size of the root, and the engine's free space when that was asked for.
	measuring      sync.Mutex
	root, mostFree int64
}

func (w *wall) Transport() link.Transport {
	return link.Transport{Stream: afterHelpers{w.transport.Stream, &w.helpers}, Descriptors: w.transport.Descriptors}
}

// afterHelpers keeps the container until they have gone: Podman would not remove one that another depends on.
type afterHelpers struct {
	io.ReadWriteCloser
	helpers *sync.WaitGroup
}

func (s afterHelpers) Close() error {
	s.helpers.Wait()
	return s.ReadWriteCloser.Close()
}

func (w *wall) LastWords() string    { return w.guest.lastWords(w.engine.Address) }
func (w *wall) UseLink(l *link.Link) { w.remote.UseLink(l) }

// hangUp ends the guest, and reports whether the engine has seen it go.
func (w *wall) hangUp() bool {
	if w.helpers.Wait(); w.transport.Stream != nil {
		w.transport.Close()
	}
	return w.guest != nil && w.guest.end()
}

// Close leaves the ledger's entry for a later sweep if the engine does not answer.
func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		ended := w.hangUp()
		if w.discard {
			w.entry.Lasting = false
		}
		if ended && !w.discard {
			w.entry.settle()
		} else {
			_, err = w.entry.clear(context.Background())
		}
		w.entry.file.Close()
	})
	return err
}

// Lend implements backend.Lender.
func (w *wall) Lend() (err error) {
	w.lending.Do(func() {
		if w.entry.GiveBack != nil || w.user.UID == 0 {
			return
		}
		flags := []string{"--network=none", "--cap-add=CHOWN", "--cap-add=DAC_OVERRIDE"}
		args := []string{roleGiveBack, fmt.Sprint(w.user.UID, w.user.GID, time.Now().UnixNano())}
		for i, bind := range w.layout.binds {
			if bind.Target = fmt.Sprint("/.given/", i); bind.Writable {
				flags, args = append(flags, bindFlag(bind)), append(args, bind.Target)
			}
		}
		w.entry.GiveBack = w.helper("keep-id", flags, args...)
		err = w.entry.write()
	})
	return err
}

// Freeze goes by signals: pausing the container would stop the guest too, which is the only way to look inside.
func (w *wall) Freeze(frozen bool) error {
	w.freezing.Lock()
	defer w.freezing.Unlock()
	w.frozen = frozen
	return w.Governor.Freeze(frozen)
}

// Cover has a second container mount in this one, which cannot do so itself.
func (w *wall) Cover(m backend.Mount) error {
	covered := func() bool { return w.remote.Look(link.Look{Covered: []byte(m.Target)}).Covered }
	var onHost string
	for _, bind := range w.layout.binds {
		if bind.Target != m.Target && hostpath.Within(m.Target, bind.Target) && !bind.IsCover() {
			onHost = filepath.Join(bind.Source, strings.TrimPrefix(m.Target, bind.Target))
		}
	}
	absent := func() bool {
		_, err := os.Lstat(onHost)
		return err != nil
	}
	if info, err := os.Lstat(onHost); err != nil || !w.sameKernel && info.Mode()&os.ModeSocket != 0 {
		return nil // from another kernel, a socket cannot be reached
	}
	// Another kernel notices at a moment of its own choosing, and only then drops the cover.
	if !w.sameKernel {
		return hint.Wrap(errors.New("it was replaced, and under another kernel it cannot be covered again"), "start the sandbox again; with --copy this does not happen")
	}
	if covered() {
		return nil
	}
	w.freezing.Lock()
	defer w.freezing.Unlock()
	if err := w.Governor.Freeze(true); err != nil {
		return err
	}
	args := w.helper("container:"+w.name, []string{
		"--network=none", "--pid=container:" + w.name, "--security-opt=apparmor=unconfined",
		"--cap-add=SYS_ADMIN", "--cap-add=SYS_CHROOT", "--cap-add=SYS_PTRACE", "--cap-add=DAC_OVERRIDE",
	}, map[backend.MountKind]string{backend.Hide: roleHide, backend.Seal: roleSeal}[m.Kind], m.Target)
	// The host may replace it yet again meanwhile. If it stays uncovered, the sandbox ends frozen.
	for range 3 {
		if _, err := w.engine.Output(context.Background(), args...); err != nil {
			return err
		}
		if absent() || covered() {
			return w.Governor.Freeze(w.frozen)
		}
	}
	return errors.New("the engine does not let it be covered again")
}

// RootBytes asks the engine, which is slow, only when its disk has filled a good deal.
func (w *wall) RootBytes() int64 {
	const step = 16 << 20
	w.measuring.Lock()
	defer w.measuring.Unlock()
	space := w.remote.Space("/")[0]
	// What an earlier start has left counts too.
	unknown := w.mostFree == 0 && !w.made
	if w.mostFree = max(w.mostFree, space.Free); space.Known && (unknown || w.mostFree-space.Free > step+w.root/8) {
		if found, has, _ := w.engine.Container(context.Background(), w.name, "--size"); has {
			w.root = found.SizeRw
		}
		w.mostFree = space.Free
	}
	return w.root
}

// engineCaps are the cgroup that the engine has made.
type engineCaps struct {
	engine    *engine.Engine
	container string
	inForce   *backend.Limits
	remote    *govern.Remote
}

// caps is nil where the engine can make no cgroup.
func (m managed) caps(container string, inForce *backend.Limits, remote *govern.Remote) govern.Caps {
	if !m.engine.CapsMemory {
		return nil
	}
	return engineCaps{m.engine, container, inForce, remote}
}

func (c engineCaps) Name() string  { return c.engine.Name }
func (c engineCaps) CapsCPU() bool { return c.engine.CapsCPU }

func (c engineCaps) Set(limits backend.Limits) error {
	if flags := limitFlags(c.engine, *c.inForce, limits); len(flags) > 0 {
		if _, err := c.engine.Output(context.Background(), slices.Concat([]string{"update"}, flags, []string{"--", c.container})...); err != nil {
			return hint.Wrap(err, "an older Podman, and some runtimes, cannot change a limit while it runs: `hutch stop` the sandbox first")
		}
	}
	*c.inForce = limits
	return nil
}

func (c engineCaps) Hits() backend.Hits { return c.remote.Look(link.Look{Hits: true}).Hits }
