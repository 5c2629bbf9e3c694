package ssh

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// apart leaves ssh no console to ask at, or to be interrupted from.
func apart() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS}
}

func kill(process *os.Process) { _ = process.Kill() }
