//go:build linux

package confine

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Call is struct seccomp_notif: a system call that waits for an answer.
type Call struct {
	id        uint64
	PID, _    uint32
	Number, _ uint32
	_         uint64
	Args      [6]uint64
	// listener lies beyond what the kernel writes.
	listener uintptr
}

// Answer is the outcome of a Call, unless it is to go on as it was made.
type Answer struct {
	Errno unix.Errno
	GoOn  bool
	// File, if set, becomes the call's result as a descriptor of the caller's, with Flags such as O_CLOEXEC. Sent is called after that.
	File  *os.File
	Flags uint32
	Sent  func()
}

// Outcome is the Answer for a call that was made on the caller's behalf.
func Outcome(err error) Answer {
	errno, known := errors.AsType[unix.Errno](err)
	if err != nil && !known {
		errno = unix.EPERM
	}
	return Answer{Errno: errno}
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// Serve answers calls in turn, until the last process that could make one has gone. It closes listener.
func Serve(listener *os.File, answer func(*Call) Answer) {
	defer listener.Close()
	for call := range calls(listener.Fd()) {
		call.reply(answer(call))
	}
}

// ServeAside is Serve for answers that may have to wait.
func ServeAside(listener *os.File, answer func(*Call) Answer) {
	defer listener.Close()
	var answering sync.WaitGroup
	defer answering.Wait()
	for call := range calls(listener.Fd()) {
		answering.Go(func() { call.reply(answer(call)) })
	}
}

func calls(listener uintptr) iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		for {
			ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
			if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
				continue
			} else if err != nil || ready[0].Revents&unix.POLLIN == 0 {
				return
			}
			call := &Call{listener: listener}
			_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(call)))
			if errno == 0 && !yield(call) || errno != 0 && errno != unix.EINTR && errno != unix.ENOENT {
				return
			}
		}
	}
}

func (c *Call) ioctl(request uintptr, argument unsafe.Pointer) (errno unix.Errno) {
	for errno = unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, c.listener, request, uintptr(argument))
	}
	return errno
}

// gift is struct seccomp_notif_addfd.
type gift struct {
	id                     uint64
	flags, from, _, toFlag uint32
}

// give holds the descriptor meanwhile: the answer to another call may close the file, and its number become another's.
func (c *Call) give(file *os.File, flags uint32) unix.Errno {
	errno := unix.EBADF
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			errno = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&gift{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, from: uint32(fd), toFlag: flags}))
		})
	}
	return errno
}

func (c *Call) reply(given Answer) {
	if given.File != nil {
		// A signal in the middle of it would have the call end with the result 0.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		all, before := unix.Sigset_t{}, unix.Sigset_t{}
		all.Val[0] = ^all.Val[0]
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)
		given.Errno = c.give(given.File, given.Flags)
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
		if given.Sent(); given.Errno == 0 {
			return
		}
	}
	reply := response{id: c.id, errno: -int32(given.Errno)}
	if given.GoOn {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	_ = c.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
}

// Waits reports whether the caller still does, and so whether what was read by its pid was its own.
func (c *Call) Waits() bool {
	return c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id)) == 0
}

// Open returns what a path means to the caller, as a descriptor of O_PATH. An empty one means dir itself.
func (c *Call) Open(dir int32, path string, follow bool) (int, error) {
	start := "cwd"
	if dir != unix.AT_FDCWD {
		start = fmt.Sprint("fd/", dir)
	}
	// No magic link is followed, since /proc/self would be this process.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	if rest, own := strings.CutPrefix(path, "/proc/self/fd/"); own {
		number, below, _ := strings.Cut(rest, "/")
		start, path = "fd/"+strings.Trim(number, "."), below
	} else if filepath.IsAbs(path) {
		start, how.Resolve = "root", how.Resolve|unix.RESOLVE_IN_ROOT
	}
	file, err := unix.Open(fmt.Sprintf("/proc/%d/%s", c.PID, start), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil && path != "" {
		defer unix.Close(file)
		for tries, dir := 0, file; tries == 0 || errors.Is(err, unix.EAGAIN) && tries < 10; tries++ {
			file, err = unix.Openat2(dir, path, &how)
		}
	}
	if err == nil && !c.Waits() {
		unix.Close(file)
		return -1, unix.ESRCH
	}
	return file, err
}

// Text returns the string at an address of the caller's.
func (c *Call) Text(address uint64) string { return unix.ByteSliceToString(c.Read(address)) }

// Read returns as much as a path can be of the caller's memory, with zeros for what cannot be read.
func (c *Call) Read(address uint64) []byte {
	memory := make([]byte, unix.PathMax)
	// Not process_vm_readv, which an engine's own filter may refuse.
	if file, err := unix.Open(fmt.Sprintf("/proc/%d/mem", c.PID), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Pread(file, memory, int64(address))
		unix.Close(file)
	}
	return memory
}

// Or fails a call that is not to go on.
func (a Answer) Or(errno unix.Errno) Answer {
	if !a.GoOn {
		a.Errno = errno
	}
	return a
}
