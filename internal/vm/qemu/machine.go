//go:build linux || darwin

package qemu

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"github.com/hutch/hutch/internal/vm"
)

type machine struct {
	// Process is nil until QEMU has started.
	*vm.Process
	spec vm.Spec
	// kind is what a saved machine must have in common with this one.
	kind    string
	control *qmp
	line    *net.UnixConn
	// memory is nil if only QEMU has it.
	memory *os.File
	saving sync.Mutex
}

// Line implements vm.Machine.
func (m *machine) Line() io.ReadWriter { return m.line }

// explain adds the cause to an error that only says that QEMU has ended.
func (m *machine) explain(err error) error {
	if errors.Is(err, errEnded) {
		return m.Explain(err)
	}
	return err
}

// Close implements vm.Machine.
func (m *machine) Close() error {
	if m.memory != nil {
		defer m.memory.Close()
	}
	if m.Process == nil {
		return nil
	}
	return m.Process.Close()
}
