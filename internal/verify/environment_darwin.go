package verify

import "golang.org/x/sys/unix"

func readEnvironment(pid int) error {
	_, err := unix.SysctlRaw("kern.procargs2", pid)
	return err
}
