package disk

import (
	"cmp"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// cloneWhole makes path share the blocks of from, which APFS can within one volume.
func cloneWhole(from *os.File, path string) bool {
	return unix.Fclonefileat(int(from.Fd()), unix.AT_FDCWD, path, unix.CLONE_NOOWNERCOPY) == nil
}

func copyData(to, from *os.File, size int64) error {
	// HFS+ has no holes, and cannot be asked for them.
	if _, err := from.Seek(0, unix.SEEK_HOLE); err != nil {
		_, err = io.Copy(to, from)
		return err
	}
	return copyAroundHoles(to, from, size)
}

// copyMarks has none to copy, with no overlays.
func copyMarks(*os.File, string) error { return nil }

func copySpecial(from *os.Root, name, to string) error {
	if info, err := from.Lstat(name); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return cmp.Or(err, errLeftOut)
	}
	return unix.Mkfifo(to, 0o600)
}
