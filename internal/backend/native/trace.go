package native

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/link"
)

// pathArgument says which arguments of a call hold a path, and the folder that it starts from.
type pathArgument struct {
	dir, path int
	use       use
}

// cwd is the dir of a call that has none.
const cwd = -1

type use int

const (
	reads use = iota
	writes
	// creates fails harmlessly if the path exists.
	creates
	// opens has its flags in the next argument, and opensHow behind a pointer there.
	opens
	opensHow
	// connects has a socket's address.
	connects
)

func pathCalls() map[uint32][]pathArgument {
	both := []pathArgument{{0, 1, writes}, {2, 3, writes}}
	calls := map[uint32][]pathArgument{
		unix.SYS_OPENAT: {{0, 1, opens}}, unix.SYS_OPENAT2: {{0, 1, opensHow}}, unix.SYS_CONNECT: {{cwd, 1, connects}},
		unix.SYS_NEWFSTATAT: {{0, 1, reads}}, unix.SYS_STATX: {{0, 1, reads}}, unix.SYS_READLINKAT: {{0, 1, reads}},
		unix.SYS_FACCESSAT: {{0, 1, reads}}, unix.SYS_FACCESSAT2: {{0, 1, reads}}, unix.SYS_CHDIR: {{cwd, 0, reads}},
		unix.SYS_EXECVE: {{cwd, 0, reads}}, unix.SYS_EXECVEAT: {{0, 1, reads}},
		unix.SYS_MKDIRAT: {{0, 1, creates}}, unix.SYS_SYMLINKAT: {{1, 2, creates}}, unix.SYS_LINKAT: {{2, 3, creates}},
		unix.SYS_UNLINKAT: {{0, 1, writes}}, unix.SYS_FCHMODAT: {{0, 1, writes}}, unix.SYS_TRUNCATE: {{cwd, 0, writes}},
		unix.SYS_RENAMEAT: both, unix.SYS_RENAMEAT2: both,
	}
	maps.Copy(calls, legacyPathCalls)
	return calls
}

// offerTrace has this thread, and so every process, wait for the keeper at each call that takes a path.
// The guest cannot listen itself: while it forks, none of its goroutines may be able to run.
func offerTrace(to link.Transport) error {
	program := []unix.SockFilter{load(callOffset)}
	for call := range pathCalls() {
		program = append(program, jump(unix.BPF_JEQ, call, 0, 1), result(unix.SECCOMP_RET_USER_NOTIF))
	}
	program = append(program, result(unix.SECCOMP_RET_ALLOW))
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	install := func(more uintptr) (uintptr, unix.Errno) {
		const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags|more, uintptr(unsafe.Pointer(&filter)))
		return fd, errno
	}
	// From Linux 5.19 on, a signal need not interrupt a call that is being looked at.
	fd, errno := install(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL {
		fd, errno = install(0)
	}
	if errno != 0 {
		return fmt.Errorf("--trace needs seccomp's notifier, which is taken or absent: %w", errno)
	}
	listener := os.NewFile(fd, "notifier")
	defer listener.Close()
	return link.SendDescriptor(to.Descriptors, []byte{0}, listener)
}

// takeTrace serves the notifier until the sandbox's last process has gone. If none comes, the guest's reply says why.
func takeTrace(from link.Transport, show func(backend.Access)) {
	_, listener, _ := link.ReceiveDescriptor(from.Descriptors, 1)
	if listener == nil {
		return
	}
	go func() {
		defer listener.Close()
		for calls := pathCalls(); observe(listener.Fd(), calls, show); {
		}
	}()
}

// notification and response are struct seccomp_notif and struct seccomp_notif_resp.
type notification struct {
	id      uint64
	pid, _  uint32
	call, _ uint32
	_       uint64
	args    [6]uint64
}

type response struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// observe lets one call go on unchanged, so nothing rests on what was read from a process's memory.
func observe(listener uintptr, calls map[uint32][]pathArgument, show func(backend.Access)) (more bool) {
	ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	if _, err := unix.Poll(ready, -1); err != nil || ready[0].Revents&unix.POLLIN == 0 {
		return errors.Is(err, unix.EINTR)
	}
	var n notification
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
		return errno == unix.EINTR || errno == unix.ENOENT
	}
	for _, argument := range calls[n.call] {
		if access, named := n.access(argument); named {
			show(access)
		}
	}
	goOn := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&goOn)))
	}
	return true
}

func (n *notification) access(argument pathArgument) (a backend.Access, named bool) {
	memory, flags := n.read(n.args[argument.path]), uint64(0)
	switch argument.use {
	case opens:
		flags = n.args[argument.path+1]
	case opensHow:
		flags = binary.NativeEndian.Uint64(n.read(n.args[argument.path+1]))
	case connects:
		if binary.NativeEndian.Uint16(memory) != unix.AF_UNIX {
			return a, false
		}
		memory = memory[2:min(max(uint32(n.args[2]), 2), unix.SizeofSockaddrUnix)]
	}
	name, _, _ := bytes.Cut(memory, []byte{0})
	if a.Path = string(name); a.Path != "" && !filepath.IsAbs(a.Path) {
		start := "cwd"
		if argument.dir != cwd && int32(n.args[argument.dir]) != unix.AT_FDCWD {
			start = fmt.Sprint("fd/", int32(n.args[argument.dir]))
		}
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", n.pid, start))
		a.Path = filepath.Join(dir, a.Path)
	}
	a.Path, a.Exists = filepath.Clean(a.Path), func() bool { return n.has(a.Path) }
	a.Write = argument.use == writes || argument.use == creates && !a.Exists() || flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_TRUNC) != 0
	return a, filepath.IsAbs(a.Path)
}

// read returns as much as a path can be of the process's memory, with zeros for what cannot be read.
func (n *notification) read(address uint64) []byte {
	const page = 4096
	memory, first := make([]byte, unix.PathMax), int(page-address%page)
	// In two parts, since the second page may be unmapped.
	_, _ = unix.ProcessVMReadv(int(n.pid), []unix.Iovec{{Base: &memory[0], Len: unix.PathMax}},
		[]unix.RemoteIovec{{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: unix.PathMax - first}}, 0)
	return memory
}

func (n *notification) has(path string) bool {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", n.pid), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(root)
	fd, err := unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err == nil {
		unix.Close(fd)
	}
	return !errors.Is(err, unix.ENOENT)
}
