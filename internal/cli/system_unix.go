//go:build unix

package cli

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }

func pagerCommand(pager string, _ []string) *exec.Cmd {
	command := exec.Command("/bin/sh", "-c", pager)
	command.Dir = "/"
	return command
}
