//go:build linux || darwin

package qemu

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/vm"
)

const (
	// leastMemory holds a kernel as it unpacks itself, and the initramfs.
	leastMemory = 128 << 20
	// ownMemory is about what QEMU takes to start.
	ownMemory = 64 << 20
)

// Boot implements vm.Monitor.
func (Monitor) Boot(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	s, err := findSetup(spec.Host)
	if err != nil {
		return nil, err
	}
	m := &machine{spec: spec}
	if err := m.boot(ctx, s); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *machine) boot(ctx context.Context, s setup) (err error) {
	spec := m.spec
	// A kernel's table of pages takes a 64th.
	needed := leastMemory + spec.Memory/64
	var saved *vm.Saved
	if spec.From != "" {
		if saved, err = vm.OpenSaved(spec.From, spec.Memory); err != nil {
			return err
		}
		defer saved.Close()
		needed = saved.Touched
	}
	if err := checkMemory(spec.Memory, needed+ownMemory, pressure.Total(), pressure.InUse()); err != nil {
		return err
	}
	// Memory that nobody else must see is QEMU's own, since the host gives that huge pages.
	if spec.Lasting || saved != nil || spec.Virtiofs != nil {
		if m.memory, err = vm.NewMemory(spec.Dir, spec.Memory); err != nil {
			return err
		}
	}
	if err := m.start(s); err != nil {
		return err
	}
	// QEMU gets ready meanwhile. While it expects a machine it writes nothing to the memory.
	if saved != nil {
		if err := saved.Load(ctx, m.memory); err != nil {
			return err
		}
	}
	if err := m.control.run(ctx, "qmp_capabilities", nil); err != nil {
		return hint.Wrap(fmt.Errorf("start the VM: %w", m.explain(err)), "`hutch doctor` shows which QEMU and which kernel are used")
	}
	if saved != nil {
		return m.resume(ctx, saved.State)
	}
	return nil
}

// checkMemory takes the machine's size, what it needs at once, and what the host has and uses.
func checkMemory(size, needed, total int64, percentInUse float64) error {
	switch free := int64(float64(total) * (100 - percentInUse) / 100); {
	case size < leastMemory:
		return hint.Wrap(fmt.Errorf("a VM cannot boot in %d MiB of memory", size>>20), fmt.Sprintf("give it at least %d MiB with --memory", leastMemory>>20))
	case total <= 0:
	case size > total:
		return hint.Wrap(fmt.Errorf("the VM is to have %d MiB of memory, and this machine has %d", size>>20, total>>20), "ask for less with --memory")
	case needed > free:
		return hint.Wrap(fmt.Errorf("the VM needs %d MiB of memory to start, and %d are free", needed>>20, free>>20), "stop another sandbox or program, then try again")
	}
	return nil
}

func (m *machine) start(s setup) error {
	l := &launch{setup: s}
	defer l.close()
	var h handles
	var control, console *net.UnixConn
	control, h.control = l.socket()
	console, h.console = l.socket()
	m.line, h.line = l.socket()
	complaints, stderr := l.pair()
	l.stderr = stderr
	m.sockets = []*net.UnixConn{m.line, control, console, complaints}

	h.root = l.lend(l.open("root disk", m.spec.Root, os.O_RDONLY))
	h.data = l.lend(l.open("data disk", m.spec.Data, os.O_RDWR))
	if m.memory != nil {
		h.memory = l.lend(m.memory)
	}
	if m.spec.Virtiofs != nil {
		h.virtiofs = l.lend(m.spec.Virtiofs)
	}
	// A saved machine has its kernel in memory. Only the arm64 board is built differently without one.
	if m.spec.From == "" || runtime.GOARCH == "arm64" {
		h.kernel = l.show(l.open("kernel", m.spec.Kernel, os.O_RDONLY))
		h.initramfs = l.show(l.open("initramfs", m.spec.Initramfs, os.O_RDONLY))
	}
	if l.err != nil {
		return l.err
	}
	l.args = s.arguments(m.spec, h)
	process, err := l.start(m.spec.Host.Program)
	if err != nil {
		return fmt.Errorf("start QEMU: %w", err)
	}
	m.process, m.control = process, newQMP(control)
	m.record(console, complaints)
	return nil
}
