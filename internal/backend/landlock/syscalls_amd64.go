//go:build linux

package landlock

import "golang.org/x/sys/unix"

// openCalls says which argument of each has the flags.
var openCalls = map[uint32]uint32{unix.SYS_OPENAT: 2, unix.SYS_OPEN: 1}

var legacyTimeCalls = []uint32{unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
