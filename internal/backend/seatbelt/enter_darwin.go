package seatbelt

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/link"
)

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Proxy     *net.TCPListener
	Dir       string
	// KillAll kills every process of the sandbox but this one.
	KillAll func()
}

// Enter is the guest's side of Start. args are those after the entry's name.
func Enter(args []string) (in Inside, err error) {
	if in.Transport, err = child.Attach(args); err != nil {
		return in, err
	}
	if len(args) != 2 {
		return in, errors.New("the guest needs a folder")
	}
	if !confined() {
		return in, errors.New("the profile does not keep signals inside the sandbox")
	}
	socket := os.NewFile(child.FirstFileFD, "proxy")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		return in, fmt.Errorf("take the gate's port: %w", err)
	}
	in.Proxy, in.Dir, in.KillAll = listener.(*net.TCPListener), args[1], killAll
	return in, nil
}

// confined reports whether the keeper, which is the same user's, is out of reach. If it were not, killAll would end all that the user runs.
func confined() bool {
	keeper := os.Getppid()
	// A refusal by launchd, which adopts an orphan, would prove nothing.
	return keeper > 1 && errors.Is(syscall.Kill(keeper, 0), syscall.EPERM) && os.Getppid() == keeper
}

// killAll signals everyone, and leaves it to the profile to choose.
func killAll() {
	// The kernel lists them first, so one that is just being forked may be missed.
	for range 5 {
		// Unlike the library's, this call with a last argument of 0 spares its caller.
		if _, _, errno := syscall.Syscall(sysKill, ^uintptr(0), uintptr(syscall.SIGKILL), 0); errno != 0 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
