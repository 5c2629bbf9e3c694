package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// Detached is a program that outlives its caller, and begins with one connection to it.
type Detached struct {
	Program string
	Args    []string
	// Log, if set, is its stderr.
	Log *os.File
	// OwnMounts gives it a mount namespace, which only root on Linux can.
	OwnMounts bool
	// Env adds to the caller's.
	Env []string
}

// ErrEnded means that a Detached ended before it took its connection. Where it inherits that, the connection breaks instead.
var ErrEnded = errors.New("it ended as it started")

func (d Detached) command(dir string, attr *syscall.SysProcAttr) *exec.Cmd {
	command := exec.Command(d.Program, d.Args...)
	command.Args[0], command.Dir, command.SysProcAttr = "hutch", dir, attr
	if command.Env = append(os.Environ(), d.Env...); d.Log != nil {
		command.Stderr = d.Log
	}
	return command
}
