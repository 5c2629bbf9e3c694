//go:build linux

package confine

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_X86_64

// The older twins of the calls that change an owner or a mode.
var (
	legacyChowns = []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN}
	legacyChmods = []chmodCall{{unix.SYS_CHMOD, none, 0, 1}}
)
