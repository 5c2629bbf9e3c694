// Package builtin lists the backends that hutch comes with.
package builtin

import (
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/host"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/backend/virtual"
	"github.com/hutch/hutch/internal/vm/firecracker"
	"github.com/hutch/hutch/internal/vm/gondolin"
	"github.com/hutch/hutch/internal/vm/msb"
	"github.com/hutch/hutch/internal/vm/qemu"
	"github.com/hutch/hutch/internal/vm/ssh"
)

// Backends returns those of this system, by name.
func Backends() map[string]backend.Backend {
	all := map[string]backend.Backend{"host": host.Backend{}, "image": container.Backend{}, "container": container.Visitor{}, "kubernetes": pod.Backend{}}
	for _, machine := range Machines() {
		all[machine.Name] = machine
	}
	for _, local := range Local() {
		all[local.Name] = local.Backend
	}
	return all
}

// Named is a Backend with its name.
type Named struct {
	Name string
	backend.Backend
}

// Machines returns the backends with a kernel of their own, the best first.
func Machines() []virtual.Backend {
	return []virtual.Backend{
		{Name: "qemu", Monitor: qemu.Monitor{}, Managed: true, OnImage: true},
		{Name: "microsandbox", Monitor: msb.Monitor{}, OnImage: true},
		{Name: "firecracker", Monitor: firecracker.Monitor{}, Managed: true, OnImage: true, Untried: true, Joiner: ssh.Monitor{}},
		{Name: "gondolin", Monitor: gondolin.Monitor{}, Untried: true},
	}
}
