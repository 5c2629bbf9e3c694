package procs

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// Stop and Continue suspend a process and let it go on. Windows has no such signals, so they have Linux's numbers.
const (
	Stop     = syscall.Signal(19)
	Continue = syscall.Signal(18)
)

// OnLinux returns Linux's number for a signal, which is the one that Go gives it on Windows too.
func OnLinux(signal syscall.Signal) int { return int(signal) }

// Space returns the bytes that are used and free on a folder's volume.
func Space(dir string) (used, free int64, known bool) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, 0, false
	}
	// The first two are within the caller's quota.
	var available, total, allFree uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, &total, &allFree)
	return int64(total - available), int64(available), err == nil
}
