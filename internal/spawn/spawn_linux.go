package spawn

import (
	"cmp"
	"strconv"
	"syscall"
)

// Self is this program. It is not a path, which a sandbox could point at another if hutch lives in its project.
const Self = "/proc/self/exe"

// Child is a process and this end of its descriptors: a stream, a socket that passes descriptors, and its stderr.
type Child struct {
	PID                         int
	Stream, Descriptors, Stderr int
}

// Fork runs `program entry VERSION` in a session of its own, with nothing of the caller's environment.
// The other ends of Stream and Descriptors are its 3 and 4.
func Fork(program, entry string, attr *syscall.SysProcAttr) (Child, error) {
	null, nullErr := syscall.Open("/dev/null", syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	stream, streamErr := pair(syscall.SOCK_STREAM)
	descriptors, descriptorsErr := pair(syscall.SOCK_SEQPACKET)
	stderr := [2]int{-1, -1}
	err := cmp.Or(nullErr, streamErr, descriptorsErr, syscall.Pipe2(stderr[:], syscall.O_CLOEXEC), syscall.SetNonblock(stderr[0], true))
	defer closeAll(null, stream[1], descriptors[1], stderr[1])
	child := Child{Stream: stream[0], Descriptors: descriptors[0], Stderr: stderr[0]}
	if attr.Setsid = true; err == nil {
		// Not os.StartProcess, which first forks once more to probe the kernel.
		child.PID, err = syscall.ForkExec(program, []string{"hutch", entry, strconv.Itoa(LinkVersion)}, &syscall.ProcAttr{
			Dir: "/",
			// The guest mostly waits. One thread starts sooner, and idles in less memory.
			Env:   []string{"GOMAXPROCS=1"},
			Files: []uintptr{uintptr(null), uintptr(null), uintptr(stderr[1]), uintptr(stream[1]), uintptr(descriptors[1])},
			Sys:   attr,
		})
	}
	if err != nil {
		closeAll(stream[0], descriptors[0], stderr[0])
	}
	return child, err
}

func pair(kind int) ([2]int, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return [2]int{-1, -1}, err
	}
	return fds, nil
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		syscall.Close(fd)
	}
}
