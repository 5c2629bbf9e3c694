//go:build linux

// Package confine takes system calls and capabilities away from a process, for good.
package confine

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Rule answers a system call with Errno, which may be 0, if all its tests pass.
type Rule struct {
	Call  uint32
	Errno unix.Errno
	// Notify has the listener answer instead, and Allow the kernel.
	Notify, Allow bool
	If            []Test
}

// Test looks at an argument's low 32 bits, which are all that count to the kernel.
type Test struct {
	when   condition
	arg    uint32
	values []uint32
}

type condition int

const (
	isOneOf condition = iota
	isNoneOf
	hasBitsOf
)

// Is passes an argument that has one of the values.
func Is(arg uint32, values ...uint32) Test { return Test{isOneOf, arg, values} }

// IsNot passes one that has none.
func IsNot(arg uint32, values ...uint32) Test { return Test{isNoneOf, arg, values} }

// Has passes one with any of the bits.
func Has(arg, bits uint32) Test { return Test{hasBitsOf, arg, []uint32{bits}} }

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	callOffset = 0
	archOffset = 4
	argsOffset = 16
)

// compile turns rules into a filter in which the first that fits holds, and which allows the rest.
func compile(rules []Rule) []unix.SockFilter {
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
		program = append(program, jump(unix.BPF_JEQ, r.Call, 0, len(body)))
		program = append(program, body...)
	}
	return append(program, result(unix.SECCOMP_RET_ALLOW))
}

// body is built from its end, since a test that fails jumps to the last step.
func (r Rule) body() []unix.SockFilter {
	body := []unix.SockFilter{fail(r.Errno)}
	if r.Notify {
		body[0] = result(unix.SECCOMP_RET_USER_NOTIF)
	} else if r.Allow {
		body[0] = result(unix.SECCOMP_RET_ALLOW)
	}
	if len(r.If) == 0 {
		return body
	}
	for _, test := range slices.Backward(r.If) {
		steps, kind := []unix.SockFilter{load(argsOffset + 8*test.arg)}, uint16(unix.BPF_JEQ)
		if test.when == hasBitsOf {
			kind = unix.BPF_JSET
		}
		for i, value := range test.values {
			switch left := len(test.values) - 1 - i; {
			case test.when == isNoneOf:
				steps = append(steps, jump(kind, value, left+len(body), 0))
			case left > 0:
				steps = append(steps, jump(kind, value, left, 0))
			default:
				steps = append(steps, jump(kind, value, 0, len(body)))
			}
		}
		body = append(steps, body...)
	}
	return append(body, load(callOffset))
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

func install(rules []Rule, flags uintptr) (uintptr, unix.Errno) {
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
		if listener, errno := install(f.Rules(), everyThread|unix.SECCOMP_FILTER_FLAG_NEW_LISTENER); errno == 0 {
			go Serve(os.NewFile(listener, "notifier"), stripSetID)
			return nil
		}
		f.SetID = RefuseSetID
	}
	stray, errno := install(f.Rules(), everyThread)
	if errno == unix.EINVAL {
		stray, errno = install(f.Rules(), unix.SECCOMP_FILTER_FLAG_TSYNC) // all that gVisor knows
	}
	if errno != 0 || stray != 0 {
		return fmt.Errorf("install the seccomp filter: %w", cmp.Or(errno, unix.ESRCH))
	}
	return nil
}

// Listen applies rules to this thread and all that it forks, and returns where they wait for an answer.
func Listen(rules []Rule) (*os.File, error) {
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

// Apply adds rules for this thread and what it becomes. It needs no_new_privs.
func Apply(rules []Rule) error {
	if _, errno := install(rules, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW); errno != 0 {
		return fmt.Errorf("install the seccomp filter: %w", errno)
	}
	return nil
}
