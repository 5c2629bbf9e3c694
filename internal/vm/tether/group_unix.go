//go:build unix

package tether

import (
	"os/exec"
	"syscall"
)

// startInGroup takes 0 for a new group.
func startInGroup(command *exec.Cmd, group int) error {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	return command.Start()
}

func killGroup(group int) { _ = syscall.Kill(-group, syscall.SIGKILL) }

func groupExists(group int) bool { return syscall.Kill(-group, 0) == nil }
