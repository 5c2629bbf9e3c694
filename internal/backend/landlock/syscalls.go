//go:build linux

package landlock

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

// The requests of ioctl(2) that x/sys/unix lacks.
const (
	setAttributes = 0x401c5820 // FS_IOC_FSSETXATTR
	setOwner      = 0x8901     // FIOSETOWN
)

// targets says which argument of a call names a process that it would change.
var targets = map[uint32]int{
	unix.SYS_PRLIMIT64: 0, unix.SYS_SCHED_SETAFFINITY: 0, unix.SYS_SCHED_SETSCHEDULER: 0, unix.SYS_SCHED_SETPARAM: 0, unix.SYS_SCHED_SETATTR: 0,
	unix.SYS_SETPRIORITY: 1, unix.SYS_IOPRIO_SET: 1,
}

// signalTargets does the same for signals, from which Landlock never shields the guest, and before version 6 nobody.
var signalTargets = map[uint32]int{
	unix.SYS_KILL: 0, unix.SYS_TKILL: 0, unix.SYS_TGKILL: 0, unix.SYS_RT_SIGQUEUEINFO: 0, unix.SYS_RT_TGSIGQUEUEINFO: 0, unix.SYS_FCNTL: 2,
}

func refuse(errno unix.Errno, call uint32, tests ...confine.Test) confine.Rule {
	return confine.Rule{Call: call, Errno: errno, If: tests}
}

func ask(call uint32, tests ...confine.Test) confine.Rule {
	return confine.Rule{Call: call, Notify: true, If: tests}
}

// syscallRules close what neither Landlock nor a namespace does.
func syscallRules(o orders) []confine.Rule {
	is, has := confine.Is, confine.Has
	const whichProcess, whoProcess = 0, 1 // PRIO_PROCESS, IOPRIO_WHO_PROCESS
	rules := []confine.Rule{
		// A datagram names its own destination, where no filter can see it.
		{Call: unix.SYS_SOCKETPAIR, Allow: true, If: []confine.Test{is(0, unix.AF_UNIX), is(1, withFlags(unix.SOCK_STREAM, unix.SOCK_SEQPACKET)...)}},
		refuse(unix.EACCES, unix.SYS_SOCKETPAIR),
		// These would connect, or send a connection's packets elsewhere.
		refuse(unix.EOPNOTSUPP, unix.SYS_SENDTO, has(3, unix.MSG_FASTOPEN)),
		refuse(unix.EOPNOTSUPP, unix.SYS_SENDMSG, has(2, unix.MSG_FASTOPEN)),
		refuse(unix.EOPNOTSUPP, unix.SYS_SENDMMSG, has(3, unix.MSG_FASTOPEN)),
		refuse(unix.EPERM, unix.SYS_SETSOCKOPT, is(1, unix.SOL_IP), is(2, unix.IP_OPTIONS, unix.IP_UNICAST_IF, unix.IP_FREEBIND)),
		refuse(unix.ENOPROTOOPT, unix.SYS_SETSOCKOPT, is(1, unix.SOL_IPV6), confine.IsNot(2, unix.IPV6_V6ONLY, unix.IPV6_TCLASS)),
		refuse(unix.EPERM, unix.SYS_SETSOCKOPT, is(1, unix.SOL_SOCKET), is(2, unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX)),
		// With it, a server could take a share of the connections of one of the user's.
		refuse(0, unix.SYS_SETSOCKOPT, is(1, unix.SOL_SOCKET), is(2, unix.SO_REUSEPORT)),
		// The supervisor must be able to read each process.
		refuse(0, unix.SYS_PRCTL, is(0, unix.PR_SET_DUMPABLE)),
		ask(unix.SYS_IOCTL, is(1, unix.TIOCGPTPEER)),
		refuse(unix.EPERM, unix.SYS_IOCTL, is(1, unix.FS_IOC_SETFLAGS, setAttributes, unix.FS_IOC_ENABLE_VERITY)),
		refuse(unix.EPERM, unix.SYS_SETPRIORITY, confine.IsNot(0, whichProcess)),
		refuse(unix.EPERM, unix.SYS_IOPRIO_SET, confine.IsNot(0, whoProcess)),
	}
	for call, arg := range targets {
		rules = append(rules, ask(call, confine.IsNot(uint32(arg), 0)))
	}
	for call, arg := range openCalls {
		// Opened for neither reading nor writing, any file escapes Landlock, and still takes an ioctl.
		rules = append(rules, refuse(unix.EACCES, call, has(arg, unix.O_WRONLY), has(arg, unix.O_RDWR)))
		if o.ABI < truncateABI {
			// Opened only for reading, a file is still truncated.
			rules = append(rules, confine.Rule{Call: call, Allow: true, If: []confine.Test{has(arg, unix.O_ACCMODE)}}, refuse(unix.EACCES, call, has(arg, unix.O_TRUNC)))
		}
	}
	if o.ABI < truncateABI {
		rules = append(rules, ask(unix.SYS_TRUNCATE))
	}
	if o.ABI < scopeABI {
		rules = append(rules, confine.Notified(unix.SYS_TGKILL, unix.SYS_RT_TGSIGQUEUEINFO)...)
	}
	rules = slices.Concat(rules, []confine.Rule{
		{Call: unix.SYS_KILL, Allow: true, If: []confine.Test{is(2, o.Key[0]), is(3, o.Key[1])}},
		ask(unix.SYS_FCNTL, is(1, unix.F_SETOWN)), refuse(unix.EPERM, unix.SYS_FCNTL, is(1, unix.F_SETOWN_EX)),
		refuse(unix.EPERM, unix.SYS_IOCTL, is(1, setOwner, unix.SIOCSPGRP)),
	}, confine.Notified(unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_RT_SIGQUEUEINFO),
		// No filter can see what they are aimed at, or their flags.
		confine.Always(unix.ENOSYS, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_OPENAT2))
	return slices.Concat(rules,
		confine.Notified(unix.SYS_SOCKET, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_CONNECT, unix.SYS_UTIMENSAT), confine.Notified(confine.ChmodCalls()...),
		confine.Always(unix.ENOSYS, legacyTimeCalls...),
		confine.Always(unix.EOPNOTSUPP, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR),
		// These names and numbers are the whole machine's.
		confine.Always(unix.ENOSYS, unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
			unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK),
		confine.Filter{NoAttributes: true, FakeOwners: true}.Rules())
}

const socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK

func withFlags(kinds ...uint32) (all []uint32) {
	for _, kind := range kinds {
		all = append(all, kind, kind|unix.SOCK_CLOEXEC, kind|unix.SOCK_NONBLOCK, kind|socketFlags)
	}
	return all
}
