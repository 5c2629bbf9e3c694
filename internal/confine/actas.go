//go:build linux

package confine

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Owner returns the real ids in the text of a /proc/PID/status.
func Owner(status string) (uid, gid int, known bool) {
	_, uids, _ := strings.Cut(status, "\nUid:")
	_, gids, _ := strings.Cut(status, "\nGid:")
	_, uidErr := fmt.Sscan(uids, &uid)
	_, gidErr := fmt.Sscan(gids, &gid)
	return uid, gid, uidErr == nil && gidErr == nil
}

// ActAs calls do with an account's rights, on a thread that nothing else runs on meanwhile. Only root can take another's.
func ActAs(uid, gid int, do func() error) error {
	if os.Geteuid() != 0 || uid == 0 {
		return do()
	}
	set := func(call uintptr, id int) error {
		if _, _, errno := unix.RawSyscall(call, uintptr(id), uintptr(id), 0); errno != 0 {
			return errno
		}
		return nil
	}
	runtime.LockOSThread()
	err := cmp.Or(set(unix.SYS_SETRESGID, gid), set(unix.SYS_SETRESUID, uid))
	if err == nil {
		err = do()
	}
	// A thread that cannot go back ends with its goroutine.
	if set(unix.SYS_SETRESUID, 0) == nil && set(unix.SYS_SETRESGID, 0) == nil {
		runtime.UnlockOSThread()
	}
	return err
}
