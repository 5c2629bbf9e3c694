//go:build linux || darwin

package vm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
)

// firstFD is the number in the monitor of a Launch's first file.
const firstFD = 3

// Launch is a monitor that is about to start behind a wall. It is not trusted, since a guest may break into it:
// it gets its files and sockets from here, and can reach nothing else. TestWall checks that on Linux.
//
// After its first error a Launch does nothing, and Start reports that error.
type Launch struct {
	// Name is for people. Program has no link in it.
	Name, Program string
	Args          []string
	// KVM lets it open that device.
	KVM bool

	extras
	// files are inherited from firstFD on. Those in owned are closed here once the monitor has them.
	files, owned []*os.File
	// readable are the paths, in the monitor, of what it must open for itself.
	readable []string
	// ours are the ends that the Process gets, if there is one.
	ours           []*net.UnixConn
	console        *net.UnixConn
	stdout, stderr *os.File
	err            error
}

// Lend returns the number under which the monitor inherits a file.
func (l *Launch) Lend(file *os.File) (fd int) {
	l.files = append(l.files, file)
	return firstFD + len(l.files) - 1
}

// Open returns a file that Start closes. what is for people.
func (l *Launch) Open(what, path string, flag int) *os.File {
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

// Socket returns a connection that is closed with the Process, and the number of its other end.
func (l *Launch) Socket() (ours *net.UnixConn, fd int) {
	ours, theirs := l.pair()
	return ours, l.Lend(theirs)
}

// Console returns the number of a socket for the machine's console. The monitor's stdout is the same one.
func (l *Launch) Console() (fd int) {
	l.makeConsole()
	return l.Lend(l.stdout)
}

func (l *Launch) makeConsole() {
	if l.console == nil {
		l.console, l.stdout = l.pair()
	}
}

func (l *Launch) pair() (ours *net.UnixConn, theirs *os.File) {
	if l.err == nil {
		if ours, theirs, l.err = SocketPair(); l.err == nil {
			l.ours, l.owned = append(l.ours, ours), append(l.owned, theirs)
		}
	}
	return ours, theirs
}

// Start must be called, whatever has failed. The monitor ends with this process, even if that is killed.
func (l *Launch) Start(host Host) (*Process, error) {
	var complaints *net.UnixConn
	l.makeConsole()
	complaints, l.stderr = l.pair()
	p := &Process{name: l.Name, sockets: l.ours, gone: make(chan struct{}), silent: make(chan struct{})}
	err := l.err
	if err == nil {
		if err = l.start(p, host.Program); err != nil {
			err = fmt.Errorf("start %s: %w", l.Name, err)
		}
	}
	for _, file := range l.owned {
		file.Close()
	}
	if err != nil {
		p.closeSockets()
		return nil, err
	}
	go p.record(l.console, complaints)
	return p, nil
}

// SocketPair returns a connection, and its other end for a monitor.
func SocketPair() (ours *net.UnixConn, theirs *os.File, err error) {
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
	file, theirs := os.NewFile(uintptr(fds[0]), "monitor"), os.NewFile(uintptr(fds[1]), "monitor")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
