//go:build linux || darwin

package qemu

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
)

// firstFD is the number in QEMU of a launch's first file.
const firstFD = 3

// launch is a QEMU that is about to start. After its first error it does nothing.
type launch struct {
	setup
	args []string
	// files are inherited from firstFD on. Those in owned are closed here once QEMU has them.
	files, owned []*os.File
	// readable are the paths, in QEMU, of what it must open for itself.
	readable []string
	stderr   *os.File
	err      error
}

func (l *launch) close() {
	for _, file := range l.owned {
		file.Close()
	}
}

func (l *launch) lend(file *os.File) (fd int) {
	l.files = append(l.files, file)
	return firstFD + len(l.files) - 1
}

func (l *launch) open(what, path string, flag int) *os.File {
	if l.err != nil {
		return nil
	}
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		l.err = hint.Wrap(fmt.Errorf("the VM's %s: %w", what, err), "`hutch doctor` checks what a VM needs")
		return nil
	}
	l.owned = append(l.owned, file)
	return file
}

func (l *launch) pair() (ours *net.UnixConn, theirs *os.File) {
	if l.err == nil {
		if ours, theirs, l.err = socketPair(); l.err == nil {
			l.owned = append(l.owned, theirs)
		}
	}
	return ours, theirs
}

func (l *launch) socket() (ours *net.UnixConn, fd int) {
	ours, theirs := l.pair()
	return ours, l.lend(theirs)
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	// macOS has no SOCK_CLOEXEC, so forks must wait.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	for _, fd := range fds {
		// On macOS the default is 8 KiB.
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 256<<10)
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, 256<<10)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "qemu"), os.NewFile(uintptr(fds[1]), "qemu")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
