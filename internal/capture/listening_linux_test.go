package capture

import (
	"errors"
	"net"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestBothWaysFindAListener(t *testing.T) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	raw, _ := listener.SyscallConn()
	var info unix.Stat_t
	_ = raw.Control(func(fd uintptr) { _ = unix.Fstat(int(fd), &info) })
	own := Listener{Inode: info.Ino, Port: listener.Addr().(*net.TCPAddr).AddrPort().Port()}
	check := func(listens bool) {
		t.Helper()
		if slices.Contains(Listeners(), own) != listens || slices.Contains(listenersInProc(), own) != listens {
			t.Errorf("%+v: want %v", own, listens)
		}
	}
	check(true)

	conn, err := net.Dial("tcp4", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = raw.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		}
	})
	own.Waiting = true
	check(true)
	listener.Close()
	check(false)
}
