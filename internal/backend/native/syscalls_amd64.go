package native

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_X86_64

// legacyRootRules cover the older twins of the calls in forRoot.
var legacyRootRules = append(always(0, unix.SYS_CHOWN, unix.SYS_LCHOWN), noSetID(unix.SYS_CHMOD, 1))
