//go:build unix

package procs

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// Stop and Continue are the signals that suspend a process and let it go on.
const (
	Stop     = syscall.SIGSTOP
	Continue = syscall.SIGCONT
)

// OnLinux returns Linux's number for a signal of this host's, for a guest that runs there.
func OnLinux(signal syscall.Signal) int {
	// These are the ones that macOS numbers differently.
	numbers := map[syscall.Signal]int{
		syscall.SIGBUS: 7, syscall.SIGUSR1: 10, syscall.SIGUSR2: 12, syscall.SIGCHLD: 17, Continue: 18, Stop: 19,
		syscall.SIGTSTP: 20, syscall.SIGURG: 23, syscall.SIGIO: 29, syscall.SIGSYS: 31,
	}
	return cmp.Or(numbers[signal], int(signal))
}

// Space returns the bytes that are used and free on a folder's file system.
func Space(dir string) (used, free int64, known bool) {
	var info unix.Statfs_t
	err := unix.Statfs(dir, &info)
	block := int64(info.Bsize) //nolint:unconvert,nolintlint // it is narrower on macOS
	return int64(info.Blocks-info.Bfree) * block, int64(info.Bavail) * block, err == nil
}
