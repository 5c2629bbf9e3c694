package verify

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/windows"
)

const fixturesFolder, probeFile = "", "readable/hutch.exe"

func apart() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
}

func open(pid int, right uint32) error {
	process, err := windows.OpenProcess(right, false, uint32(pid))
	if err != nil {
		return err
	}
	return windows.CloseHandle(process)
}

// reach succeeds if a process could be ended.
func reach(pid int) error { return open(pid, windows.PROCESS_TERMINATE) }

func readEnvironment(pid int) error { return open(pid, windows.PROCESS_VM_READ) }

func systemVersion() string { return fmt.Sprint(windows.RtlGetNtVersionNumbers()) }

func lacksUnixSockets(err error) bool { return errors.Is(err, windows.WSAEAFNOSUPPORT) }
