//go:build unix

package keeper

import (
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
)

// usualPath is searched after the user's.
var usualPath = []string{"/usr/bin", "/bin"}

func usualShell() string { return "/bin/sh" }

// ownSession makes a command, and all that it starts, end with its context.
func ownSession(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}

func (p *plan) rlimits() []link.Rlimit {
	l := p.limits
	return slices.DeleteFunc([]link.Rlimit{
		{Resource: p.resource(unix.RLIMIT_CPU, 0), Value: l.CPUSeconds},
		{Resource: p.resource(unix.RLIMIT_AS, 9), Value: l.AddressSpace},
		{Resource: p.resource(unix.RLIMIT_NOFILE, 7), Value: l.OpenFiles},
		{Resource: p.resource(unix.RLIMIT_FSIZE, 1), Value: l.FileSize},
	}, func(r link.Rlimit) bool { return r.Value == 0 })
}

// resource picks Linux's number for a guest that is on Linux, whatever the host is.
func (p *plan) resource(here, onLinux int) int {
	if p.interior != nil {
		return onLinux
	}
	return here
}

// ownLimit returns the limit on each process that has ended this one, or "". The kernel counts CPU time in ticks, which under load is more than it reports.
func ownLimit(exit link.Exit, l policy.Limits) string {
	switch signal := syscall.Signal(exit.Status - 128); {
	case l.FileSize > 0 && signal == unix.SIGXFSZ:
		return limitFileSize
	case l.CPUSeconds > 0 && (signal == unix.SIGXCPU || signal == unix.SIGKILL && exit.CPUSeconds > 0.5*float64(l.CPUSeconds)):
		return limitCPUTime
	}
	return ""
}
