package native

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rule answers one system call with errno, always or for some values of one
// argument. Only an argument's low 32 bits count, as they do to the kernel.
type rule struct {
	call   uint32
	errno  unix.Errno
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
	if r.when == isAnything {
		return []unix.SockFilter{fail(r.errno)}
	}
	test, onMatch, otherwise := uint16(unix.BPF_JEQ), fail(r.errno), result(unix.SECCOMP_RET_ALLOW)
	switch r.when {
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

// installFilter applies rules to every thread of this process.
func installFilter(rules []rule) error {
	program := compile(rules)
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	// SPEC_ALLOW: older kernels would otherwise slow every process with a
	// mitigation that guards only against code within that process.
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter))); errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
