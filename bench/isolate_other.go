//go:build !linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

func runIsolated(*exec.Cmd, bool) error { return finishIsolation() }

func finishIsolation() error {
	return fmt.Errorf("isolate the network on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

// Nothing is measured without isolation, so these are never reached.

func peakMemory(*os.ProcessState) int64 { return 0 }

func syncDisks() {}

func adopt([]string) error { return errors.ErrUnsupported }

func lendCgroups(string) []string { return nil }
