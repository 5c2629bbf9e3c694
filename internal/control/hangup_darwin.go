package control

import (
	"golang.org/x/sys/unix"
)

func hasHungUp(socket uintptr) bool {
	// macOS reports a hang-up only to one who asks about input.
	polled := []unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}
	ready, _ := unix.Poll(polled, 0)
	return ready > 0 && polled[0].Revents&unix.POLLHUP != 0
}
