package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/keeper"
)

// signalNamed knows those that mean something here: each ends a command.
func signalNamed(name string) syscall.Signal {
	return map[string]syscall.Signal{
		"SIGHUP": syscall.SIGHUP, "SIGINT": syscall.SIGINT, "SIGQUIT": syscall.SIGQUIT, "SIGKILL": syscall.SIGKILL, "SIGTERM": syscall.SIGTERM,
	}[name]
}

// pagerCommand returns nil if there is no such program. It uses no shell: cmd.exe would look in the current folder.
func pagerCommand(pager string, search []string) *exec.Cmd {
	args, err := windows.DecomposeCommandLine(pager)
	if err != nil || len(args) == 0 {
		return nil
	}
	if filepath.IsAbs(args[0]) {
		search = []string{""}
	}
	for _, folder := range search {
		if path, err := exec.LookPath(filepath.Join(folder, args[0])); err == nil && filepath.IsAbs(path) {
			command := exec.Command(path, args[1:]...)
			command.Dir = os.Getenv("SystemRoot")
			return command
		}
	}
	return nil
}

// openBrowser may do nothing: the address is printed too.
func openBrowser(_ keeper.Host, address string) {
	if page, err := windows.UTF16PtrFromString(address); err == nil {
		_ = windows.ShellExecute(0, nil, page, nil, nil, windows.SW_SHOWNORMAL)
	}
}
