//go:build unix

package cli

import (
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/keeper"
)

func signalNamed(name string) syscall.Signal { return unix.SignalNum(name) }

func pagerCommand(pager string, _ []string) *exec.Cmd {
	command := exec.Command("/bin/sh", "-c", pager)
	command.Dir = "/"
	return command
}

// openBrowser may do nothing: the address is printed too.
func openBrowser(host keeper.Host, address string) {
	if !host.OpenBrowser(address) && runtime.GOOS == "darwin" {
		_ = exec.Command("/usr/bin/open", address).Run()
	}
}
