package native

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/link"
)

// Enter is the inside half of Start. It returns with the wall complete and the
// calling goroutine locked to the thread that every process must be forked from.
func Enter(args []string) (link.Transport, *capture.Sockets, error) {
	runtime.LockOSThread()
	if len(args) > 1 {
		return resumeAfterExec(args[1:])
	}
	transport, err := child.Attach(args)
	if err != nil {
		return transport, nil, err
	}
	sockets, err := build(transport)
	return transport, sockets, errors.Join(err, link.NewChannel(transport.Stream).Reply(err))
}

func build(transport link.Transport) (*capture.Sockets, error) {
	if os.Getpid() != 1 {
		// It is only here to hold a user namespace open.
		_, _, err := receiveOrders(transport)
		return nil, errors.Join(errors.New("not in namespaces of its own"), err)
	}
	var sockets *capture.Sockets
	network := make(chan error, 1)
	go func() {
		var err error
		sockets, err = capture.Install()
		network <- err
	}()

	o, entries, err := receiveOrders(transport)
	if err != nil {
		return nil, err
	}
	if err := unix.Sethostname([]byte(o.Hostname)); err != nil {
		return nil, fmt.Errorf("use the new namespaces: %w", err)
	}
	root, err := openSources(entries)
	if err != nil {
		return nil, err
	}
	// Only now: until here the host's root could still reach its own folders.
	if o.Identity == asRemappedRoot {
		if err := leaveHostRoot(o.GID); err != nil {
			return nil, err
		}
	}
	if err := root.build(o.Identity); err != nil {
		return nil, err
	}
	if err := <-network; err != nil {
		return nil, err
	}
	err = confine(o.Identity)
	if errors.Is(err, errThreadsKeepCapabilities) {
		err = execAgain(transport, sockets)
	}
	return sockets, err
}

func leaveHostRoot(gid int) error {
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(0, 0, 0)); err != nil {
		return fmt.Errorf("become an unprivileged user: %w", err)
	}
	return nil
}
