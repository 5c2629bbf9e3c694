package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Folder is an open tree of files.
type Folder struct{ dir *os.File }

// Open opens the tree at dir.
func Open(dir string) (Folder, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	return Folder{file}, err
}

// Close closes it.
func (f Folder) Close() { f.dir.Close() }

func (f Folder) open(name string, flags int, mode fs.FileMode) (int, error) {
	fd, err := unix.Openat2(int(f.dir.Fd()), name, &unix.OpenHow{
		Flags: uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return fd, nil
}

// in calls use with the folder that holds name, and name's last part.
func (f Folder) in(name string, use func(dir int, base string) error) error {
	dir, err := f.open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := use(dir, path.Base(name)); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// absent is also true where a file or a link stands in the place of a folder on the way.
func absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func detailsOf(stat *unix.Stat_t) details {
	info := details{fs.ModeIrregular, fs.FileMode(stat.Mode).Perm(), true, stat.Ino, stat.Size, stat.Ctim.Nano(), stat.Mtim.Nano()}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.kind = 0
	case unix.S_IFDIR:
		info.kind = fs.ModeDir
	case unix.S_IFLNK:
		info.kind = fs.ModeSymlink
	}
	return info
}

func fstat(fd int) (details, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return details{}, err
	}
	return detailsOf(&stat), nil
}

// glance is stat for a short path, which may cross a link, at a third of the cost.
func (f Folder) glance(name string) details {
	var stat unix.Stat_t
	if unix.Fstatat(int(f.dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return details{}
	}
	return detailsOf(&stat)
}

// stat is no error if nothing is there.
func (f Folder) stat(name string) (info details, err error) {
	fd, err := f.open(name, unix.O_PATH, 0)
	if absent(err) {
		return info, nil
	}
	if err != nil {
		return info, err
	}
	defer unix.Close(fd)
	return fstat(fd)
}

func (f Folder) folder(name string) (Folder, error) {
	fd, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return Folder{}, err
	}
	return Folder{os.NewFile(uintptr(fd), path.Join(f.dir.Name(), name))}, nil
}

func (f Folder) entries(most int) ([]fs.DirEntry, error) { return f.dir.ReadDir(most) }

// descriptor is an open regular file. An os.File would add a third to the time that copying a small one takes.
type descriptor int

func (d descriptor) Read(into []byte) (int, error) {
	n, err := unix.Read(int(d), into)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return max(n, 0), err
}

func (d descriptor) Write(data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += max(n, 0) {
		n, err = unix.Write(int(d), data[written:])
	}
	return written, err
}

func (c *content) close() {
	if file, isFile := c.Reader.(descriptor); isFile {
		unix.Close(int(file))
	}
}

// content is nil if name is neither a file nor a link.
func (f Folder) content(name string) (*content, error) {
	c := &content{}
	fd, err := f.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if errors.Is(err, unix.ELOOP) {
		text := make([]byte, unix.PathMax)
		err = f.in(name, func(dir int, base string) error {
			n, err := unix.Readlinkat(dir, base, text)
			c.Reader, c.mode, c.info.size = strings.NewReader(string(text[:max(n, 0)])), fs.ModeSymlink, int64(n)
			return err
		})
		if err == nil {
			return c, nil
		}
	}
	if absent(err) || errors.Is(err, unix.ENXIO) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if c.info, err = fstat(fd); err != nil || c.info.kind != 0 {
		unix.Close(fd)
		return nil, err
	}
	c.Reader, c.mode = descriptor(fd), c.info.perm
	return c, nil
}

func (c *content) reflinkInto(to *os.File) bool {
	file, isFile := c.Reader.(descriptor)
	return isFile && unix.IoctlFileClone(int(to.Fd()), int(file)) == nil
}

// Now is the time that a file would be stamped with now.
func Now() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return now.Nano()
}
