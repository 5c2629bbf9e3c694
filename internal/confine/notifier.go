package confine

import (
	"errors"
	"fmt"
	"os"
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
}

// Answer is the outcome of a Call, unless it is to go on as it was made.
type Answer struct {
	Errno unix.Errno
	GoOn  bool
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// Serve answers calls until the last process that could make one has gone, and closes listener.
func Serve(listener *os.File, answer func(*Call) Answer) {
	defer listener.Close()
	for serveOne(listener.Fd(), answer) {
	}
}

func serveOne(listener uintptr, answer func(*Call) Answer) (more bool) {
	ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	if _, err := unix.Poll(ready, -1); err != nil || ready[0].Revents&unix.POLLIN == 0 {
		return errors.Is(err, unix.EINTR)
	}
	var call Call
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
		return errno == unix.EINTR || errno == unix.ENOENT
	}
	given := answer(&call)
	reply := response{id: call.id, errno: -int32(given.Errno)}
	if given.GoOn {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply)))
	}
	return true
}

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
