//go:build unix

package main

import "syscall"

func apart() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// reach succeeds if a process could be ended. 0 is the probe's own.
func reach(pid int) error { return syscall.Kill(pid, 0) }
