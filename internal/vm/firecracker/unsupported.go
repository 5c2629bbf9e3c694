//go:build !linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

func unsupported() error {
	return hint.Wrap(fmt.Errorf("there is no Firecracker for %s: %w", runtime.GOOS, errors.ErrUnsupported), "it needs Linux with KVM; choose another backend, such as qemu:IMAGE")
}

// Check implements vm.Monitor.
func (Monitor) Check(context.Context, vm.Host) (vm.Fitness, error) {
	return vm.Fitness{}, unsupported()
}

// Boot implements vm.Monitor.
func (Monitor) Boot(context.Context, vm.Spec) (vm.Machine, error) { return nil, unsupported() }
