package child

import (
	"os"
	"syscall"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/spawn"
)

const descriptorsDir = "/proc/self/fd"

// Start is spawn.Fork and Adopt.
func Start(program, entry string, attr *syscall.SysProcAttr) (*Process, error) {
	forked, err := spawn.Fork(program, entry, attr)
	if err != nil {
		return nil, err
	}
	return Adopt(forked)
}

// Adopt takes a child over, or else ends it.
func Adopt(forked spawn.Child) (*Process, error) {
	p := &Process{PID: forked.PID, stderr: os.NewFile(uintptr(forked.Stderr), "stderr")}
	var err error
	if p.transport, err = link.FromFiles([2]*os.File{os.NewFile(uintptr(forked.Stream), "link"), os.NewFile(uintptr(forked.Descriptors), "link")}); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func closeLeakedToGuest() error { return CloseLeaked(link.GuestDescriptorsFD) }

func socketPair() (one, other *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

func (d Detached) attributes() (*syscall.SysProcAttr, error) {
	attr := &syscall.SysProcAttr{Setsid: true}
	if d.OwnMounts {
		attr.Cloneflags = syscall.CLONE_NEWNS
	}
	return attr, nil
}
