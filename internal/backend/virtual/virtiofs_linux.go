package virtual

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/vm/share"
)

// serveVirtiofs returns the monitor's end of a socket, and serves it until that is closed.
func serveVirtiofs(files *share.Server) (*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	own, other := os.NewFile(uintptr(fds[0]), "virtiofs"), os.NewFile(uintptr(fds[1]), "virtiofs")
	defer own.Close()
	conn, err := net.FileConn(own)
	if err == nil {
		go func() {
			defer conn.Close()
			_ = files.ServeVirtiofs(conn.(*net.UnixConn))
		}()
	}
	return other, err
}
