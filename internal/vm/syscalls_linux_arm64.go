package vm

import "golang.org/x/sys/unix"

// openCalls says which argument of each has the flags.
var openCalls = map[uint32]uint32{unix.SYS_OPENAT: 2}

var olderSyscalls []uint32
