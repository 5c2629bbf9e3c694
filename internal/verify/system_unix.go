//go:build unix

package verify

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// fixturesFolder is not /tmp, which may not run programs.
const fixturesFolder, probeFile = "/var/tmp", "readable/hutch"

func apart() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// reach succeeds if a process could be ended.
func reach(pid int) error { return syscall.Kill(pid, 0) }

func systemVersion() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Version[:])
}

func lacksUnixSockets(error) bool { return false }
