//go:build unix

package git

import "syscall"

// ownGroup keeps Ctrl-C from git.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
