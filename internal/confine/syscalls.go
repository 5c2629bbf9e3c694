//go:build linux

package confine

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
	Always(unix.EPERM,
		unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_OPEN_BY_HANDLE_AT,
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
		unix.SYS_SYSLOG, unix.SYS_ACCT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
	),
	// ENOSYS makes programs fall back. The session keyring is the host's, and
	// io_uring makes calls that no filter sees.
	Always(unix.ENOSYS,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
		unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	),
	[]Rule{
		// Other families, vsock above all, lead out of a network namespace.
		{Call: unix.SYS_SOCKET, Errno: unix.EAFNOSUPPORT, If: []Test{IsNot(0, socketFamilies...)}},
		{Call: unix.SYS_SOCKETPAIR, Errno: unix.EAFNOSUPPORT, If: []Test{IsNot(0, socketFamilies...)}},
		{Call: unix.SYS_IOCTL, Errno: unix.EPERM, If: []Test{Is(1, unix.TIOCSTI, unix.TIOCLINUX)}},
	},
)

var socketFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// Filter says what is done beside forEveryone.
type Filter struct {
	// SetID and NoAttributes matter where what the sandbox writes in a workspace is owned by the
	// host's root: it must not be able to make such a file setuid, or give it capabilities.
	SetID        SetID
	NoAttributes bool
	// FakeOwners and FakeAccounts are for a root that has only one id mapped. tar
	// and cp fail if it cannot restore an owner, and apt if it cannot become another.
	FakeOwners, FakeAccounts bool
}

// SetID is what becomes of a chmod that asks for the setuid or the setgid bit. A file can
// still be created with them, but the kernel clears them when it gets any content.
type SetID int

// The zero SetID allows it.
const (
	RefuseSetID SetID = iota + 1
	// StripSetID sets the rest of the mode, so that a package with such a file can be installed.
	StripSetID
)

// Rules returns them in order.
func (f Filter) Rules() (rules []Rule) {
	for _, c := range chmodCalls {
		if f.SetID != 0 {
			rules = append(rules, Rule{Call: c.number, Errno: unix.EPERM, Notify: f.SetID == StripSetID, If: []Test{Has(uint32(c.mode), setIDBits)}})
		}
	}
	if f.NoAttributes {
		rules = append(rules, Always(unix.EOPNOTSUPP, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT)...)
	}
	if f.FakeOwners {
		rules = slices.Concat(rules, Always(0, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT), Always(0, legacyChowns...))
	}
	if f.FakeAccounts {
		rules = append(rules, Always(0, unix.SYS_SETUID, unix.SYS_SETGID, unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID, unix.SYS_SETGROUPS)...)
	}
	return slices.Concat(forEveryone, rules)
}

// Always answers each of these calls with errno.
func Always(errno unix.Errno, calls ...uint32) []Rule {
	rules := make([]Rule, len(calls))
	for i, call := range calls {
		rules[i] = Rule{Call: call, Errno: errno}
	}
	return rules
}

// Notified has the listener answer each of these calls.
func Notified(calls ...uint32) []Rule {
	rules := Always(0, calls...)
	for i := range rules {
		rules[i].Notify = true
	}
	return rules
}
