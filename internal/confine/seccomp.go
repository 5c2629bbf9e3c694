// Package confine takes system calls and capabilities away from a process, for good.
package confine

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rule answers one system call with errno, always or for some values of one
// argument. Only an argument's low 32 bits count, as they do to the kernel.
type rule struct {
	call  uint32
	errno unix.Errno
	// notify has the listener answer instead.
	notify bool
	when   condition
	arg    uint32
	values []uint32
}

type condition int

const (
	isAnything condition = iota
	isOneOf
	isNoneOf
	hasBitsOf
)

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	callOffset = 0
	archOffset = 4
	argsOffset = 16
)

// compile turns rules, at most one for each call, into a filter that allows the rest.
func compile(rules []rule) []unix.SockFilter {
	program := []unix.SockFilter{
		// Another ABI numbers its calls differently, and would slip past every rule.
		load(archOffset),
		jump(unix.BPF_JEQ, nativeArch, 1, 0),
		result(unix.SECCOMP_RET_KILL_PROCESS),
		// This also shuts out x32, whose numbers have bit 30 set.
		load(callOffset),
		jump(unix.BPF_JGT, newestSyscall, 0, 1),
		fail(unix.ENOSYS),
	}
	for _, r := range rules {
		body := r.body()
		program = append(program, jump(unix.BPF_JEQ, r.call, 0, len(body)))
		program = append(program, body...)
	}
	return append(program, result(unix.SECCOMP_RET_ALLOW))
}

func (r rule) body() []unix.SockFilter {
	test, onMatch, otherwise := uint16(unix.BPF_JEQ), fail(r.errno), result(unix.SECCOMP_RET_ALLOW)
	if r.notify {
		onMatch = result(unix.SECCOMP_RET_USER_NOTIF)
	}
	switch r.when {
	case isAnything:
		return []unix.SockFilter{onMatch}
	case hasBitsOf:
		test = unix.BPF_JSET
	case isNoneOf:
		onMatch, otherwise = otherwise, onMatch
	}
	body := []unix.SockFilter{load(argsOffset + 8*r.arg)}
	for i, value := range r.values {
		body = append(body, jump(test, value, len(r.values)-i, 0))
	}
	return append(body, otherwise, onMatch)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, value uint32, skipIfTrue, skipIfFalse int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(skipIfTrue), Jf: uint8(skipIfFalse)}
}

func result(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

func fail(errno unix.Errno) unix.SockFilter { return result(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// SPEC_ALLOW: older kernels would otherwise slow every process with a
// mitigation that guards only against code within that process.
const everyThread = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW

func install(rules []rule, flags uintptr) (uintptr, unix.Errno) {
	program := compile(rules)
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	return result, errno
}

// Install applies the filter, and no_new_privs, to every thread of this process.
func (f Filter) Install() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	if f.SetID == StripSetID {
		if listener, errno := install(f.rules(), everyThread|unix.SECCOMP_FILTER_FLAG_NEW_LISTENER); errno == 0 {
			go Serve(os.NewFile(listener, "notifier"), stripSetID)
			return nil
		}
		f.SetID = RefuseSetID
	}
	stray, errno := install(f.rules(), everyThread)
	if errno == unix.EINVAL {
		stray, errno = install(f.rules(), unix.SECCOMP_FILTER_FLAG_TSYNC) // all that gVisor knows
	}
	if errno != 0 || stray != 0 {
		return fmt.Errorf("install the seccomp filter: %w", cmp.Or(errno, unix.ESRCH))
	}
	return nil
}

// Listen has this thread, and all that it forks, wait for the result's holder at each of these calls.
func Listen(calls []uint32) (*os.File, error) {
	rules := make([]rule, len(calls))
	for i, call := range calls {
		rules[i] = rule{call: call, notify: true}
	}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	// From Linux 5.19 on, a signal need not interrupt a call that is being looked at.
	listener, errno := install(rules, flags|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL {
		listener, errno = install(rules, flags)
	}
	if errno != 0 {
		return nil, errno
	}
	return os.NewFile(listener, "notifier"), nil
}
