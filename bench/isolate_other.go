//go:build !linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

func runIsolated(*exec.Cmd) error { return finishIsolation() }

func finishIsolation() error {
	return fmt.Errorf("isolate the network on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
