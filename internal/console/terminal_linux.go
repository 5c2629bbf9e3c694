package console

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const getTermios = unix.TCGETS

func foregroundGroup(terminal *os.File) (int, error) {
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return int(group), err
}

// HasInput waits until a terminal can be read, without limit if within is negative.
func HasInput(terminal *os.File, within time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(terminal.Fd()), Events: unix.POLLIN}}, int(within.Milliseconds()))
	return ready > 0
}

// DropInput discards what has been typed and not read.
func DropInput(terminal *os.File) {
	_ = unix.IoctlSetInt(int(terminal.Fd()), unix.TCFLSH, unix.TCIFLUSH)
}
