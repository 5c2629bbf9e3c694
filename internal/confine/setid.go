//go:build linux

package confine

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const setIDBits = unix.S_ISUID | unix.S_ISGID

// chmodCall says which of a call's arguments are what.
type chmodCall struct {
	number           uint32
	file, path, mode int
}

// none is an argument that a call does not have.
const none = -1

var chmodCalls = append([]chmodCall{{unix.SYS_FCHMOD, 0, none, 1}, {unix.SYS_FCHMODAT, 0, 1, 2}, {unix.SYS_FCHMODAT2, 0, 1, 2}}, legacyChmods...)

// stripSetID makes the call itself, with the caller's rights.
func stripSetID(call *Call) (answer Answer) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", call.PID))
	uid, gid, known := Owner(string(status))
	answer.Errno = unix.EPERM
	if known {
		_ = ActAs(uid, gid, func() error {
			answer = chmodFor(call)
			return nil
		})
	}
	return answer
}

func chmodFor(call *Call) Answer {
	file, mode, err := call.OpenForChmod()
	if err == nil {
		defer unix.Close(file)
		err = unix.Chmod(fmt.Sprint("/proc/self/fd/", file), mode&^setIDBits)
	}
	return Outcome(err)
}

// ChmodCalls lists those that OpenForChmod understands.
func ChmodCalls() (numbers []uint32) {
	for _, c := range chmodCalls {
		numbers = append(numbers, c.number)
	}
	return numbers
}

// OpenForChmod is Open for the file of a chmod, with the mode that it asks for.
func (c *Call) OpenForChmod() (file int, mode uint32, err error) {
	kind := chmodCalls[slices.IndexFunc(chmodCalls, func(kind chmodCall) bool { return kind.number == c.Number })]
	dir, path, flags := int32(unix.AT_FDCWD), "", uint64(0)
	if kind.file != none {
		dir = int32(c.Args[kind.file])
	}
	if c.Number == unix.SYS_FCHMODAT2 {
		flags = c.Args[3]
	}
	if kind.path != none {
		if path = c.Text(c.Args[kind.path]); path == "" && flags&unix.AT_EMPTY_PATH == 0 {
			return -1, 0, unix.ENOENT
		}
	}
	file, err = c.Open(dir, path, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
	return file, uint32(c.Args[kind.mode]) & 0o7777, err
}
