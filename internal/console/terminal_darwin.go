package console

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const getTermios = unix.TIOCGETA

func foregroundGroup(terminal *os.File) (int, error) {
	return unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
}

// HasInput waits until a terminal can be read, without limit if within is negative.
func HasInput(terminal *os.File, within time.Duration) bool {
	// On macOS poll fails for /dev/tty, and select does not.
	fd := int(terminal.Fd())
	if fd < 0 || fd >= unix.FD_SETSIZE {
		return true // the read waits, or fails
	}
	var timeout *unix.Timeval
	if within >= 0 {
		timeout = new(unix.NsecToTimeval(within.Nanoseconds()))
	}
	var readable unix.FdSet
	readable.Set(fd)
	ready, err := unix.Select(fd+1, &readable, nil, nil, timeout)
	return ready > 0 || err != nil && !errors.Is(err, unix.EINTR)
}

// DropInput discards what has been typed and not read.
func DropInput(terminal *os.File) {
	_ = unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCFLUSH, unix.TCIFLUSH)
}
