package native

import (
	"slices"

	"golang.org/x/sys/unix"
)

// newestSyscall is the last call that the rules below were written for. Later
// ones look absent, as they would on an older kernel.
const newestSyscall = unix.SYS_FILE_SETATTR

// forEveryone closes what namespaces do not separate, and the parts of the
// kernel that exploits favour. mount, unshare and ptrace stay open, for nested
// sandboxes and debuggers.
var forEveryone = slices.Concat(
	always(unix.EPERM,
		unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_OPEN_BY_HANDLE_AT,
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
		unix.SYS_SYSLOG, unix.SYS_ACCT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
	),
	// ENOSYS makes programs fall back. The session keyring is the host's, and
	// io_uring makes calls that no filter sees.
	always(unix.ENOSYS,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	),
	[]rule{
		// Other families, vsock above all, lead out of a network namespace.
		{call: unix.SYS_SOCKET, errno: unix.EAFNOSUPPORT, when: isNoneOf, arg: 0, values: socketFamilies},
		{call: unix.SYS_SOCKETPAIR, errno: unix.EAFNOSUPPORT, when: isNoneOf, arg: 0, values: socketFamilies},
		{call: unix.SYS_IOCTL, errno: unix.EPERM, when: isOneOf, arg: 1, values: []uint32{unix.TIOCSTI, unix.TIOCLINUX}},
	},
)

var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// forRoot matters because what root's sandbox writes in a workspace is owned by
// the host's root: it must not be able to make such a file setuid, or give it capabilities.
var forRoot = slices.Concat(
	// A file can still be created setuid, but the kernel clears the bit when it gets any content.
	[]rule{noSetID(unix.SYS_FCHMOD, 1), noSetID(unix.SYS_FCHMODAT, 2), noSetID(unix.SYS_FCHMODAT2, 2)},
	always(unix.EOPNOTSUPP, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT),
	// Only one id is mapped, and tar and cp fail if root cannot restore an owner.
	always(0, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT),
	legacyRootRules,
)

func syscallRules(who identity) []rule {
	if who == asCaller {
		return forEveryone
	}
	return slices.Concat(forEveryone, forRoot)
}

func always(errno unix.Errno, calls ...uint32) []rule {
	rules := make([]rule, len(calls))
	for i, call := range calls {
		rules[i] = rule{call: call, errno: errno}
	}
	return rules
}

func noSetID(call uint32, modeArg uint32) rule {
	return rule{call: call, errno: unix.EPERM, when: hasBitsOf, arg: modeArg, values: []uint32{unix.S_ISUID | unix.S_ISGID}}
}
