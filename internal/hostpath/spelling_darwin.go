package hostpath

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FoldsCase says whether this system's usual file system takes several spellings for one name.
const FoldsCase = true

// Fold returns the same text, with slashes, for all spellings of a path or a name. It is for comparing only.
func Fold(path string) string { return foldApple(path) }

// onDisk spells a path that crosses no link. That also turns /System/Volumes/Data/Users into /Users.
func onDisk(path string, mode fs.FileMode) string {
	if mode.IsDir() {
		if known := kernelsPath(path); known != "" {
			return known
		}
	}
	dir, name := filepath.Dir(path), filepath.Base(path)
	if dir == path {
		return path
	}
	// For a file the kernel may name another of its hard links, so its folder is read.
	if folder, err := os.OpenFile(dir, os.O_RDONLY|OpenFolder, 0); err == nil {
		defer folder.Close()
		if names, _ := folder.Readdirnames(0); !slices.Contains(names, name) {
			if i := slices.IndexFunc(names, func(other string) bool { return Same(other, name) }); i >= 0 {
				name = names[i]
			}
		}
	}
	return filepath.Join(onDisk(dir, fs.ModeDir), name)
}

func kernelsPath(dir string) string {
	fd, err := unix.Open(dir, unix.O_EVTONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	// The address is passed as a number, so the buffer must not move.
	text := new([unix.PathMax]byte)
	var pinned runtime.Pinner
	pinned.Pin(text)
	defer pinned.Unpin()
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETPATH, int(uintptr(unsafe.Pointer(text)))); err != nil {
		return ""
	}
	return unix.ByteSliceToString(text[:])
}
