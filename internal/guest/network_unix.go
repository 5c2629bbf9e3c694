//go:build unix

package guest

import (
	"net"

	"golang.org/x/sys/unix"
)

func (c catcher) takePending() {
	for hasPending(c.TCPListener) && c.takeNext() == nil {
	}
}

func hasPending(listener *net.TCPListener) bool {
	ready := 0
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) })
	}
	return ready > 0
}
