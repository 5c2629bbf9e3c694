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

// stripSetID makes the call itself. Only a process of its own uid can be looked into, so nobody gains by that.
func stripSetID(call *Call) Answer {
	c := chmodCalls[slices.IndexFunc(chmodCalls, func(c chmodCall) bool { return c.number == call.Number })]
	if isAnotherAccount(call.PID) {
		return Answer{GoOn: true}
	}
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

// isAnotherAccount reports whether a thread can change only the files of an account that is neither this one nor root.
func isAnotherAccount(pid uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, ids, _ := strings.Cut(string(status), "\nUid:")
	var uids [4]int
	_, err := fmt.Sscan(ids, &uids[0], &uids[1], &uids[2], &uids[3])
	forFiles := uids[3]
	return err == nil && forFiles != 0 && forFiles != os.Geteuid() && strings.Contains(ids, "\nCapEff:\t0000000000000000\n")
}
