package main

import (
	"cmp"
	"os"
	"syscall"
)

func apart() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// reach succeeds if a process could be ended. 0 is the probe's own.
func reach(pid int) error {
	_, err := syscall.OpenProcess(syscall.PROCESS_TERMINATE, false, uint32(cmp.Or(pid, os.Getpid())))
	return err
}
