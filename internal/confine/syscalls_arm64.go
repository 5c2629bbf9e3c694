//go:build linux

package confine

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// These are empty: arm64 has only the newer form of each call.
var (
	legacyChowns []uint32
	legacyChmods []chmodCall
)
