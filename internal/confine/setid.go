package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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
	c := chmodCalls[slices.IndexFunc(chmodCalls, func(c chmodCall) bool { return c.number == call.Number })]
	start, path := "cwd", ""
	if c.file != none && int32(call.Args[c.file]) != unix.AT_FDCWD {
		start = fmt.Sprint("fd/", int32(call.Args[c.file]))
	}
	if c.path != none {
		if path = unix.ByteSliceToString(call.Read(call.Args[c.path])); path == "" && call.Number != unix.SYS_FCHMODAT2 {
			return Answer{Errno: unix.EPERM}
		}
	}
	// No magic link is followed, since /proc/self would be this process.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if own, err := strconv.Atoi(strings.TrimPrefix(path, "/proc/self/fd/")); err == nil && filepath.IsAbs(path) {
		start, path = fmt.Sprint("fd/", own), ""
	} else if filepath.IsAbs(path) {
		start, how.Resolve = "root", how.Resolve|unix.RESOLVE_IN_ROOT
	}
	file, err := unix.Open(fmt.Sprintf("/proc/%d/%s", call.PID, start), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil && path != "" {
		defer unix.Close(file)
		file, err = unix.Openat2(file, path, &how)
	}
	if err == nil {
		defer unix.Close(file)
		err = unix.Chmod(fmt.Sprint("/proc/self/fd/", file), uint32(call.Args[c.mode])&^setIDBits)
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return Answer{Errno: errno}
}
