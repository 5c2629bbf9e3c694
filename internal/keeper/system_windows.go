package keeper

import (
	"cmp"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
)

// usualPath is empty: the system's folders are on every PATH.
var usualPath []string

func usualShell() string { return cmp.Or(os.Getenv("ComSpec"), "cmd.exe") }

func ownSession(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}

// rlimits has none to give: chooseBackend refuses them.
func (*plan) rlimits() []link.Rlimit { return nil }

func ownLimit(link.Exit, policy.Limits) string { return "" }
