package vm

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

// pastLastSyscall is above every number that package confine lets through.
const pastLastSyscall = 512

// The ioctls that name a process for a descriptor to signal.
const fioSetOwn, siocSetPgrp = 0x8901, 0x8902

// syscallRules allow what QEMU and Firecracker need. No call among them connects a socket, makes a process, or changes
// a file by its name. The monitor's own filter comes on top.
func syscallRules(o orders, self uint32) []confine.Rule {
	refuse := func(call uint32, tests ...confine.Test) confine.Rule {
		return confine.Rule{Call: call, Errno: unix.EPERM, If: tests}
	}
	rules := []confine.Rule{
		{Call: unix.SYS_CLONE, Allow: true, If: []confine.Test{confine.Has(0, unix.CLONE_THREAD)}},
		refuse(unix.SYS_KILL, confine.IsNot(0, self)),
		refuse(unix.SYS_TGKILL, confine.IsNot(0, self)),
		refuse(unix.SYS_PRLIMIT64, confine.IsNot(0, 0)),
		refuse(unix.SYS_PRCTL, confine.Is(0, unix.PR_SET_PDEATHSIG)),
		refuse(unix.SYS_FCNTL, confine.Is(1, unix.F_SETOWN, unix.F_SETOWN_EX, unix.F_SETLEASE)),
		refuse(unix.SYS_IOCTL, confine.Is(1, fioSetOwn, siocSetPgrp, unix.TIOCSTI)),
	}
	for call, flags := range openCalls {
		if o.Home != "" {
			// Landlock judges these. It would let a file that may only be read be truncated.
			rules = append(rules, confine.Rule{Call: call, Allow: true, If: []confine.Test{confine.Has(flags, unix.O_WRONLY)}})
		}
		rules = append(rules, refuse(call, confine.Has(flags, unix.O_CREAT|unix.O_TRUNC)))
	}
	allowed := append(slices.Clone(olderSyscalls),
		// Descriptors.
		unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_CLOSE_RANGE, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_FCNTL, unix.SYS_IOCTL, unix.SYS_LSEEK,
		unix.SYS_READ, unix.SYS_READV, unix.SYS_PREAD64, unix.SYS_PREADV, unix.SYS_PREADV2,
		unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_PWRITEV, unix.SYS_PWRITEV2,
		unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FALLOCATE, unix.SYS_FTRUNCATE, unix.SYS_FADVISE64,
		unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_GETDENTS64,
		unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_GETCWD,
		// Sockets that are connected already.
		unix.SYS_SENDMSG, unix.SYS_RECVMSG, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SHUTDOWN,
		unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT,
		// Waiting.
		unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2,
		unix.SYS_EVENTFD2, unix.SYS_SIGNALFD4, unix.SYS_PIPE2, unix.SYS_TIMERFD_CREATE, unix.SYS_TIMERFD_SETTIME, unix.SYS_TIMERFD_GETTIME,
		unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_SCHED_YIELD, unix.SYS_RESTART_SYSCALL,
		// Memory.
		unix.SYS_BRK, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_MSYNC, unix.SYS_MINCORE,
		unix.SYS_MEMFD_CREATE, unix.SYS_MEMBARRIER, unix.SYS_GET_MEMPOLICY, unix.SYS_MBIND,
		// Itself.
		unix.SYS_EXECVE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_PRCTL, unix.SYS_SECCOMP, unix.SYS_PRLIMIT64, unix.SYS_GETRLIMIT,
		unix.SYS_SET_TID_ADDRESS, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ, unix.SYS_KILL, unix.SYS_TGKILL, unix.SYS_SIGALTSTACK,
		unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_RT_SIGPENDING, unix.SYS_RT_SIGTIMEDWAIT,
		unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
		unix.SYS_GETRESUID, unix.SYS_GETRESGID, unix.SYS_GETRUSAGE, unix.SYS_SCHED_GETAFFINITY, unix.SYS_GETCPU,
		// The machine.
		unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_GETRES, unix.SYS_GETTIMEOFDAY, unix.SYS_GETRANDOM, unix.SYS_UNAME, unix.SYS_SYSINFO,
	)
	if o.Home != "" {
		// A socket for datagrams could send without connecting.
		const stream = unix.SOCK_STREAM | unix.SOCK_CLOEXEC
		rules = append(rules, refuse(unix.SYS_SOCKET, confine.IsNot(0, unix.AF_UNIX)), refuse(unix.SYS_SOCKET, confine.IsNot(1, stream, stream|unix.SOCK_NONBLOCK)))
		allowed = append(allowed, unix.SYS_SOCKET, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_ACCEPT4)
	}
	if o.Tkill {
		allowed = append(allowed, unix.SYS_TKILL)
	}
	for call := range uint32(pastLastSyscall) {
		// With this answer, libraries fall back on an older call.
		if !slices.Contains(allowed, call) {
			rules = append(rules, confine.Rule{Call: call, Errno: unix.ENOSYS})
		}
	}
	return rules
}
