//go:build linux

package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Sockets   *capture.Sockets
	// Cgroup is the one of v2 to fork into, or nil.
	Cgroup *os.File
	// OnImage means that the root is an image's.
	OnImage bool
	tasks   []*os.File
}

// Enter is the inside half of Start. It returns with the wall complete and the
// calling goroutine locked to the thread that every process must be forked from.
// That must not be the main thread, by which cgroups v1 account for the whole guest.
func Enter(args []string) (in Inside, err error) {
	runtime.LockOSThread()
	if len(args) > 1 {
		err = in.resumeAfterExec(args[1:])
	} else if in.Transport, err = child.Attach(args); err == nil {
		err = in.build()
	}
	if in.Transport.Stream == nil {
		return in, err
	}
	// The thread's children are then born in the cgroup.
	for _, file := range in.tasks {
		if _, joinErr := file.WriteString("0"); err == nil && joinErr != nil {
			err = fmt.Errorf("join the cgroup: %w", joinErr)
		}
		file.Close()
	}
	return in, errors.Join(err, link.NewChannel(in.Transport.Stream).Reply(err))
}

func (in *Inside) build() error {
	if os.Getpid() != 1 {
		// It is only here to hold a user namespace open.
		_, _, err := receiveOrders(in.Transport)
		return errors.Join(errors.New("not in namespaces of its own"), err)
	}
	var sockets *capture.Sockets
	network := make(chan error, 1)
	go func() {
		var err error
		sockets, err = capture.Install()
		network <- err
	}()

	o, entries, err := receiveOrders(in.Transport)
	if err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(o.Hostname)); err != nil {
		return fmt.Errorf("use the new namespaces: %w", err)
	}
	root, err := openSources(entries)
	if err != nil {
		return err
	}
	if in.tasks = o.tasks; o.Cgroup != "" {
		// A read-only mount of its own, from which no path leads up to the limits.
		if in.Cgroup, err = mount.Clone(unix.AT_FDCWD, o.Cgroup); err != nil {
			return err
		}
		if err := mount.Restrict(in.Cgroup, mount.ReadOnly); err != nil {
			return err
		}
	}
	// Only now: until here the host's root could still reach its own folders.
	if o.Identity == asRemappedRoot {
		if err := leaveHostRoot(o.UID, o.GID); err != nil {
			return err
		}
	}
	if err := root.build(o); err != nil {
		return err
	}
	if err := <-network; err != nil {
		return err
	}
	in.Sockets, in.OnImage = sockets, o.Image
	err = giveUpPrivileges(o)
	if o.Trace && (err == nil || errors.Is(err, errThreadsKeepCapabilities)) {
		err = cmp.Or(offerTrace(in.Transport), err)
	}
	if errors.Is(err, errThreadsKeepCapabilities) && o.Image {
		err = errors.New("this hutch needs the host's libraries, which an image lacks: build it with CGO_ENABLED=0")
	} else if errors.Is(err, errThreadsKeepCapabilities) {
		err = in.execAgain()
	}
	return err
}

func leaveHostRoot(uid, gid int) error {
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid)); err != nil {
		return fmt.Errorf("become an unprivileged user: %w", err)
	}
	return nil
}
