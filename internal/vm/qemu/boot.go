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

// Boot implements vm.Monitor.
func (Monitor) Boot(ctx context.Context, spec vm.Spec) (vm.Machine, error) {
	s, err := findSetup(spec.Host)
	if err != nil {
		return nil, err
	}
	m := &machine{spec: spec, kind: fmt.Sprintf("QEMU, %s, board %d, %d CPUs", s.accelerator, hardwareRevision, spec.CPUs)}
	if err := m.boot(ctx, s); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *machine) boot(ctx context.Context, s setup) (err error) {
	spec := m.spec
	var saved *vm.Saved
	if spec.From != "" {
		if saved, err = vm.OpenSaved(spec.From, m.kind, spec.Memory); err != nil {
			return err
		}
		defer saved.Close()
	}
	if err := vm.CheckRoom(spec.Memory, saved, pressure.Total(), pressure.InUse()); err != nil {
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

func (m *machine) start(s setup) (err error) {
	l := &vm.Launch{Name: "QEMU", Program: s.program, KVM: s.accelerator == "kvm"}
	h := handles{console: l.Console()}
	var control *net.UnixConn
	control, h.control = l.Socket()
	m.line, h.line = l.Socket()
	h.root = l.Lend(l.Open("root disk", m.spec.Root, os.O_RDONLY))
	h.data = l.Lend(l.Open("data disk", m.spec.Data, os.O_RDWR))
	if m.memory != nil {
		h.memory = l.Lend(m.memory)
	}
	if m.spec.Virtiofs != nil {
		h.virtiofs = l.Lend(m.spec.Virtiofs)
	}
	// A saved machine has its kernel in memory. Only the arm64 board is built differently without one.
	if m.spec.From == "" || runtime.GOARCH == "arm64" {
		h.kernel, h.initramfs = l.Show("kernel", m.spec.Kernel), l.Show("initramfs", m.spec.Initramfs)
	}
	l.Args = s.arguments(m.spec, h)
	if m.Process, err = l.Start(m.spec.Host); err == nil {
		m.control = newQMP(control)
	}
	return err
}
