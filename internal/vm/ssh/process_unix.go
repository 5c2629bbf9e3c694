//go:build unix

package ssh

import (
	"os"
	"syscall"
)

// apart leaves ssh no terminal to ask at, or to be interrupted from.
func apart() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// kill ends a ProxyCommand too.
func kill(process *os.Process) {
	if process.Signal(syscall.Signal(0)) == nil { // or else its id may be another's by now
		_ = syscall.Kill(-process.Pid, syscall.SIGKILL)
	}
}
