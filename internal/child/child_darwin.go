package child

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/hutch/hutch/internal/link"
)

const (
	descriptorsDir = "/dev/fd"
	// FirstFileFD is where a child finds the first of its Launch's Files.
	FirstFileFD = link.GuestStreamFD + 1
	// filesVariable tells the child how many there are, so that it keeps those and no others.
	filesVariable = "HUTCH_GUEST_FILES"
)

// Launch runs `Through... Program Entry VERSION Args...` in a session of its own, with nothing of the caller's environment.
type Launch struct {
	// Through, if set, is a program that executes the rest in its own place, as sandbox-exec does. It begins with a path.
	Through        []string
	Program, Entry string
	Args, Env      []string
	// Files stay the caller's. In the child, Attach keeps them from its commands.
	Files []*os.File
	Attr  syscall.SysProcAttr
}

// Start is a plain Launch.
func Start(program, entry string, attr *syscall.SysProcAttr) (*Process, error) {
	return Launch{Program: program, Entry: entry, Attr: *attr}.Start()
}

// Start starts the child.
func (l Launch) Start() (_ *Process, err error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &Process{}
	if p.transport, err = link.FromFile(ours); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.transport.Close()
			p.stderr.Close()
		}
	}()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var stderr *os.File
	if p.stderr, stderr, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stderr.Close()
	l.Attr.Setsid = true
	args := slices.Concat(l.Through, []string{l.Program, l.Entry, strconv.Itoa(link.Version)}, l.Args)
	started, err := os.StartProcess(args[0], args, &os.ProcAttr{
		Dir:   "/",
		Env:   slices.Concat(l.Env, []string{"GOMAXPROCS=1", filesVariable + "=" + strconv.Itoa(len(l.Files))}),
		Files: slices.Concat([]*os.File{null, null, stderr, theirs}, l.Files),
		Sys:   &l.Attr,
	})
	if err != nil {
		return nil, err
	}
	p.PID = started.Pid
	_ = started.Release() // Close reaps it
	return p, nil
}

// socketPair returns the two ends of a stream, which no child inherits by accident.
func socketPair() (one, other *os.File, err error) {
	// macOS has no SOCK_CLOEXEC, so forks must wait.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	for _, fd := range fds {
		syscall.CloseOnExec(fd)
		// The default is 8 KiB, and every download passes through here.
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 256<<10)
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, 256<<10)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func closeLeakedToGuest() error {
	count, _ := strconv.Atoi(os.Getenv(filesVariable))
	for i := range count {
		syscall.CloseOnExec(FirstFileFD + i)
	}
	return CloseLeaked(link.GuestStreamFD)
}

func (d Detached) attributes() (*syscall.SysProcAttr, error) {
	if d.OwnMounts {
		return nil, fmt.Errorf("a mount namespace on macOS: %w", errors.ErrUnsupported)
	}
	return &syscall.SysProcAttr{Setsid: true}, nil
}
