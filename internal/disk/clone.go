package disk

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Clone copies one entry of the folder from into the folder to, with reflinks where it can.
// No link leads it out of from. It keeps holes, hard links, times, and what an overlay has marked.
func Clone(from, to, name string) error {
	source, err := os.OpenRoot(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return links{}.clone(source, name, filepath.Join(to, name))
}

// links has the copy of each file with several names, by device and inode.
type links map[[2]uint64]string

func (made links) clone(from *os.Root, name, to string) error {
	info, err := from.Lstat(name)
	if err != nil {
		return err
	}
	switch stat := info.Sys().(*syscall.Stat_t); info.Mode().Type() {
	case fs.ModeSymlink:
		text, err := from.Readlink(name)
		return cmp.Or(err, os.Symlink(text, to))
	case fs.ModeDir:
		// An overlay's scratch folder has no permissions at all.
		if err = os.Mkdir(to, 0o700); err == nil && (name != "work" || info.Mode().Perm() != 0) {
			err = made.cloneFolder(from, name, to)
		}
	case 0:
		if id := [2]uint64{stat.Dev, stat.Ino}; made[id] != "" {
			return os.Link(made[id], to)
		} else if stat.Nlink > 1 {
			made[id] = to
		}
		err = cloneFile(from, name, to, info.Size())
	case fs.ModeNamedPipe, fs.ModeDevice | fs.ModeCharDevice: // an overlay's mark for a deleted file is device 0
		if stat.Rdev != 0 {
			return nil
		}
		err = unix.Mknod(to, stat.Mode&unix.S_IFMT, 0)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return cmp.Or(os.Chmod(to, info.Mode()&(fs.ModePerm|fs.ModeSticky)), os.Chtimes(to, time.Time{}, info.ModTime()))
}

func (made links) cloneFolder(parent *os.Root, name, to string) error {
	from, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer from.Close()
	dir, err := from.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	const opaque = "user.overlay.opaque"
	value := make([]byte, 1)
	if n, _ := unix.Fgetxattr(int(dir.Fd()), opaque, value); n == 1 {
		if err := unix.Lsetxattr(to, opaque, value, 0); err != nil {
			return err
		}
	}
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if err := made.clone(from, name, filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return err
}

func cloneFile(parent *os.Root, name, path string, size int64) error {
	from, err := parent.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return nil
	}
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to.Truncate(size)
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start))
		}
		if err != nil {
			return err
		}
	}
}
