//go:build !unix

package tether

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

func startInGroup(*exec.Cmd, int) error {
	return fmt.Errorf("a process group on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

func killGroup(int) {}

func groupExists(int) bool { return false }
