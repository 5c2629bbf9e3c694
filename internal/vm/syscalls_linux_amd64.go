package vm

import (
	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

// olderSyscalls are those that arm64 never had.
func olderSyscalls() (rules []confine.Rule, allowed []uint32) {
	return []confine.Rule{{Call: unix.SYS_OPEN, Errno: unix.EPERM, If: []confine.Test{confine.Has(1, unix.O_CREAT|unix.O_TRUNC)}}},
		[]uint32{
			unix.SYS_OPEN, unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_READLINK, unix.SYS_DUP2, unix.SYS_PIPE,
			unix.SYS_POLL, unix.SYS_SELECT, unix.SYS_EPOLL_WAIT, unix.SYS_TIME, unix.SYS_ARCH_PRCTL,
		}
}
