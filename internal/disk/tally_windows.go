package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/fileinfo"
)

// Free returns the bytes that can still be written on a folder's file system.
func Free(dir string) int64 {
	var free uint64
	// The name of a network share must end in a backslash.
	if name, err := windows.UTF16PtrFromString(strings.TrimSuffix(dir, `\`) + `\`); err == nil {
		_ = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	return int64(free)
}

// IsFull reports whether err comes of a full disk, or of a quota.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) || errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED)
}

func (t *tally) addTree(dir string) { t.add(dir, 0) }

// add goes by path: an open folder would keep the sandbox from renaming those above it, and only sizes are read.
func (t *tally) add(path string, depth int) {
	info, err := fileinfo.Lstat(path)
	if err != nil {
		t.blind = t.blind || errors.Is(err, fs.ErrPermission)
		return
	}
	id, recent := [2]uint64{info.ID.Device, info.ID.Inode}, info.Changed.UnixNano() >= t.since
	if !t.seen[id] {
		if t.all += info.Used; recent {
			t.recent += info.Used
		}
		if info.Links > 1 {
			t.seen[id] = true
		}
	}
	if !info.Mode.IsDir() {
		return
	}
	entries, err := os.ReadDir(path)
	if depth > maxDepth || errors.Is(err, fs.ErrPermission) {
		t.blind = t.blind || recent
		return
	}
	for _, entry := range entries {
		t.add(filepath.Join(path, entry.Name()), depth+1)
	}
}
