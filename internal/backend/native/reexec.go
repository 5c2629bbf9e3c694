package native

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
)

// execAgain gets rid of the threads that a build with cgo cannot strip of their
// capabilities. It costs a third start of the program.
func execAgain(transport link.Transport, sockets *capture.Sockets) error {
	args := []string{"hutch", Entry, strconv.Itoa(link.Version)}
	for _, conn := range []syscall.Conn{
		transport.Stream.(syscall.Conn), transport.Descriptors, sockets.Outbound, sockets.DNSOverTCP, sockets.DNS,
	} {
		raw, err := conn.SyscallConn()
		if err != nil {
			return err
		}
		if err := raw.Control(func(fd uintptr) {
			_, _ = unix.FcntlInt(fd, unix.F_SETFD, 0)
			args = append(args, strconv.Itoa(int(fd)))
		}); err != nil {
			return err
		}
	}
	return fmt.Errorf("start the guest (a build with CGO_ENABLED=0 needs no libraries inside): %w",
		syscall.Exec("/proc/self/exe", args, nil))
}

// resumeAfterExec picks up the descriptors that execAgain listed.
func resumeAfterExec(fds []string) (link.Transport, *capture.Sockets, error) {
	var files [5]*os.File
	for i := range min(len(fds), len(files)) {
		if fd, err := strconv.Atoi(fds[i]); err == nil {
			files[i] = os.NewFile(uintptr(fd), "socket")
			defer files[i].Close()
		}
	}
	transport, linkErr := link.FromFiles([2]*os.File(files[:2]))
	outbound, outboundErr := net.FileListener(files[2])
	dnsOverTCP, tcpErr := net.FileListener(files[3])
	dns, dnsErr := net.FilePacketConn(files[4])
	if err := errors.Join(linkErr, outboundErr, tcpErr, dnsErr); err != nil {
		return transport, nil, err
	}
	sockets := &capture.Sockets{
		Outbound: outbound.(*net.TCPListener), DNSOverTCP: dnsOverTCP.(*net.TCPListener), DNS: dns.(*net.UDPConn),
	}
	return transport, sockets, link.NewChannel(transport.Stream).Reply(nil)
}
