//go:build linux

package native

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/confine"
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
	listener, err := confine.Listen(confine.Notified(slices.Collect(maps.Keys(pathCalls()))...))
	if err != nil {
		return fmt.Errorf("--trace needs seccomp's notifier, which is taken or absent: %w", err)
	}
	defer listener.Close()
	return link.SendDescriptor(to.Descriptors, []byte{0}, listener)
}

// takeTrace serves the notifier until the sandbox's last process has gone. If none comes, the guest's reply says why.
func takeTrace(from link.Transport, show func(backend.Access)) {
	_, listener, _ := link.ReceiveDescriptor(from.Descriptors, 1)
	if listener == nil {
		return
	}
	calls := pathCalls()
	// Each call goes on unchanged, so nothing rests on what was read from a process's memory.
	go confine.Serve(listener, func(call *confine.Call) confine.Answer {
		for _, argument := range calls[call.Number] {
			if access, named := (notification{call}).access(argument); named {
				show(access)
			}
		}
		return confine.Answer{GoOn: true}
	})
}

type notification struct{ *confine.Call }

func (n notification) access(argument pathArgument) (a backend.Access, named bool) {
	memory, flags := n.Read(n.Args[argument.path]), uint64(0)
	switch argument.use {
	case opens:
		flags = n.Args[argument.path+1]
	case opensHow:
		flags = binary.NativeEndian.Uint64(n.Read(n.Args[argument.path+1]))
	case connects:
		if binary.NativeEndian.Uint16(memory) != unix.AF_UNIX {
			return a, false
		}
		memory = memory[2:min(max(uint32(n.Args[2]), 2), unix.SizeofSockaddrUnix)]
	}
	name, _, _ := bytes.Cut(memory, []byte{0})
	if a.Path = string(name); a.Path != "" && !filepath.IsAbs(a.Path) {
		start := "cwd"
		if argument.dir != cwd && int32(n.Args[argument.dir]) != unix.AT_FDCWD {
			start = fmt.Sprint("fd/", int32(n.Args[argument.dir]))
		}
		dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", n.PID, start))
		a.Path = filepath.Join(dir, a.Path)
	}
	a.Path, a.Exists = filepath.Clean(a.Path), func() bool { return n.has(a.Path) }
	a.Write = argument.use == writes || argument.use == creates && !a.Exists() || flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_TRUNC) != 0
	return a, filepath.IsAbs(a.Path)
}

func (n notification) has(path string) bool {
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", n.PID), unix.O_PATH|unix.O_CLOEXEC, 0)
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
