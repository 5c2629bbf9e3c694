//go:build unix

package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Free returns the bytes that can still be written on a folder's file system.
func Free(dir string) int64 {
	var info unix.Statfs_t
	_ = unix.Statfs(dir, &info)
	return int64(info.Bavail * uint64(info.Bsize))
}

// IsFull reports whether err comes of a full disk, or of a quota.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (t *tally) addTree(dir string) { t.add(unix.AT_FDCWD, dir, 0) }

func (t *tally) add(parent int, name string, depth int) {
	var info unix.Stat_t
	if err := unix.Fstatat(parent, name, &info, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		// Its folder can be listed, but not entered.
		t.blind = t.blind || errors.Is(err, unix.EACCES) && unix.Fstat(parent, &info) == nil && info.Ctim.Nano() >= t.since
		return
	}
	id, isDir, recent := [2]uint64{uint64(info.Dev), info.Ino}, info.Mode&unix.S_IFMT == unix.S_IFDIR, info.Ctim.Nano() >= t.since //nolint:unconvert,nolintlint // Dev is narrower on macOS
	if !t.seen[id] {
		if t.all += info.Blocks * 512; recent {
			t.recent += info.Blocks * 512
		}
		if info.Nlink > 1 && !isDir {
			t.seen[id] = true
		}
	}
	if !isDir {
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		t.blind = t.blind || recent && errors.Is(err, unix.EACCES)
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	if depth > maxDepth {
		t.blind = t.blind || recent
		return
	}
	for names, _ := dir.Readdirnames(1024); len(names) > 0; names, _ = dir.Readdirnames(1024) {
		for _, name := range names {
			t.add(fd, name, depth+1)
		}
	}
}
