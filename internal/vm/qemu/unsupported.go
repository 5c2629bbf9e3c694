//go:build !linux && !darwin

package qemu

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

func unsupported() error {
	return hint.Wrap(fmt.Errorf("QEMU on %s: %w", runtime.GOOS, errors.ErrUnsupported), "run hutch under WSL 2, or choose another backend")
}

// Check implements vm.Monitor.
func (Monitor) Check(context.Context, vm.Host) (vm.Fitness, error) {
	return vm.Fitness{}, unsupported()
}

// Boot implements vm.Monitor.
func (Monitor) Boot(context.Context, vm.Spec) (vm.Machine, error) { return nil, unsupported() }
