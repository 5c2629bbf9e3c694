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

// reach succeeds if a process could be ended or read.
func reach(pid int) (err error) {
	for _, right := range []uint32{windows.PROCESS_TERMINATE, windows.PROCESS_VM_READ} {
		var process windows.Handle
		if process, err = windows.OpenProcess(right, false, uint32(pid)); err == nil {
			return windows.CloseHandle(process)
		}
	}
	return err
}

func lacksUnixSockets(err error) bool { return errors.Is(err, windows.WSAEAFNOSUPPORT) }

func systemVersion() string { return fmt.Sprint(windows.RtlGetNtVersionNumbers()) }
