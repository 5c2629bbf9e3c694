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
