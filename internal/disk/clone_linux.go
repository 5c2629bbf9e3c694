package disk

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// cloneWhole declines: here a reflink needs the new file to be open.
func cloneWhole(*os.File, string) bool { return false }

func copyData(to, from *os.File, size int64) error {
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return nil
	}
	return copyAroundHoles(to, from, size)
}

func copyMarks(dir *os.File, to string) error {
	const opaque = "user.overlay.opaque"
	value := make([]byte, 1)
	if n, _ := unix.Fgetxattr(int(dir.Fd()), opaque, value); n == 1 {
		return unix.Lsetxattr(to, opaque, value, 0)
	}
	return nil
}

func copySpecial(from *os.Root, name, to string) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Rdev != 0 {
		return errLeftOut
	}
	return unix.Mknod(to, stat.Mode&unix.S_IFMT, 0)
}
