//go:build linux

package confine

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// judge runs the compiled filter in an interpreter, which can also pose as another ABI.
func judge(t *testing.T, f Filter, arch, call uint32, args ...uint32) uint32 {
	var program []bpf.Instruction
	for _, step := range compile(f.Rules()) {
		program = append(program, bpf.RawInstruction{Op: step.Code, Jt: step.Jt, Jf: step.Jf, K: step.K}.Disassemble())
	}
	machine, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, 64) // the interpreter loads words big-endian
	binary.BigEndian.PutUint32(data[callOffset:], call)
	binary.BigEndian.PutUint32(data[archOffset:], arch)
	for i, arg := range args {
		binary.BigEndian.PutUint32(data[argsOffset+8*i:], arg)
	}
	action, err := machine.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(action)
}

func TestFilter(t *testing.T) {
	const allow, errno = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_ERRNO
	for name, c := range map[string]struct{ got, want uint32 }{
		"read":              {judge(t, Filter{}, nativeArch, unix.SYS_READ), allow},
		"unshare":           {judge(t, Filter{}, nativeArch, unix.SYS_UNSHARE), allow},
		"another ABI":       {judge(t, Filter{}, unix.AUDIT_ARCH_I386, unix.SYS_READ), unix.SECCOMP_RET_KILL_PROCESS},
		"x32":               {judge(t, Filter{}, nativeArch, 1<<30|unix.SYS_READ), errno | uint32(unix.ENOSYS)},
		"a future call":     {judge(t, Filter{}, nativeArch, newestSyscall+1), errno | uint32(unix.ENOSYS)},
		"keyctl":            {judge(t, Filter{}, nativeArch, unix.SYS_KEYCTL), errno | uint32(unix.ENOSYS)},
		"unix socket":       {judge(t, Filter{}, nativeArch, unix.SYS_SOCKET, unix.AF_UNIX), allow},
		"netlink socket":    {judge(t, Filter{}, nativeArch, unix.SYS_SOCKET, unix.AF_NETLINK), allow},
		"vsock":             {judge(t, Filter{}, nativeArch, unix.SYS_SOCKET, unix.AF_VSOCK), errno | uint32(unix.EAFNOSUPPORT)},
		"window size":       {judge(t, Filter{}, nativeArch, unix.SYS_IOCTL, 0, unix.TIOCGWINSZ), allow},
		"typing for a tty":  {judge(t, Filter{}, nativeArch, unix.SYS_IOCTL, 0, unix.TIOCSTI), errno | uint32(unix.EPERM)},
		"user's setuid":     {judge(t, Filter{}, nativeArch, unix.SYS_FCHMOD, 0, 0o4755), allow},
		"root's chmod":      {judge(t, Filter{SetID: RefuseSetID}, nativeArch, unix.SYS_FCHMOD, 0, 0o755), allow},
		"root's setuid":     {judge(t, Filter{SetID: RefuseSetID}, nativeArch, unix.SYS_FCHMOD, 0, 0o4755), errno | uint32(unix.EPERM)},
		"an image's setuid": {judge(t, Filter{SetID: StripSetID}, nativeArch, unix.SYS_FCHMODAT, 0, 0, 0o2755), unix.SECCOMP_RET_USER_NOTIF},
		"root's chown":      {judge(t, Filter{FakeOwners: true}, nativeArch, unix.SYS_FCHOWN), errno},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %#x, want %#x", name, c.got, c.want)
		}
	}
}
