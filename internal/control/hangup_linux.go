package control

import (
	"golang.org/x/sys/unix"
)

func hasHungUp(socket uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLRDHUP}}, 0)
	return ready > 0
}
