// Package snapshot copies a project, tells what has changed in the copy, and
// carries such changes into the project. It compares bytes, and so runs none of
// git's filters. No path that it opens may cross a link.
package snapshot

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
)

// State is a file's kind and content. The zero value is no file.
type State struct {
	// Mode holds the permissions, or is fs.ModeSymlink.
	Mode fs.FileMode `json:"mode,omitempty"`
	// ID is the id that git would give the bytes.
	ID string `json:"id,omitempty"`
}

// Entry is the part of a State that git can tell, and that counts as a change.
func (s State) Entry() git.Entry {
	switch {
	case s.ID == "":
		return git.Entry{}
	case s.Mode&fs.ModeSymlink != 0:
		return git.Entry{Mode: git.ModeLink, ID: s.ID}
	case s.Mode&0o100 != 0:
		return git.Entry{Mode: git.ModeExecutable, ID: s.ID}
	}
	return git.Entry{Mode: git.ModeFile, ID: s.ID}
}

// become returns the State of entry, with as much of s's permissions as it allows.
func (s State) become(entry git.Entry) State {
	mode := s.Mode.Perm()
	if mode == 0 {
		mode = 0o644
	}
	switch entry.Mode {
	case "":
		return State{}
	case git.ModeLink:
		mode = fs.ModeSymlink
	case git.ModeExecutable:
		mode |= mode & 0o444 >> 2
	default:
		mode &^= 0o111
	}
	return State{mode, entry.ID}
}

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

// stat has a Mode of 0 if nothing is there.
func (f Folder) stat(name string) (info unix.Stat_t, err error) {
	fd, err := f.open(name, unix.O_PATH, 0)
	if absent(err) {
		return info, nil
	}
	if err != nil {
		return info, err
	}
	defer unix.Close(fd)
	return info, unix.Fstat(fd, &info)
}

func (f Folder) folder(name string) (Folder, error) {
	fd, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return Folder{}, err
	}
	return Folder{os.NewFile(uintptr(fd), path.Join(f.dir.Name(), name))}, nil
}

func (f Folder) list(name string) ([]fs.DirEntry, error) {
	folder, err := f.folder(name)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.dir.ReadDir(0)
}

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

// content is a regular file's bytes, or a link's text.
type content struct {
	io.Reader
	mode fs.FileMode
	info unix.Stat_t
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
			c.Reader, c.mode, c.info.Size = strings.NewReader(string(text[:max(n, 0)])), fs.ModeSymlink, int64(n)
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
	if err := unix.Fstat(fd, &c.info); err != nil || c.info.Mode&unix.S_IFMT != unix.S_IFREG {
		unix.Close(fd)
		return nil, err
	}
	c.Reader, c.mode = descriptor(fd), fs.FileMode(c.info.Mode).Perm()
	return c, nil
}

// pass reads the content once, writes it to also, and returns its State. buffer may be nil.
func (c *content) pass(also io.Writer, buffer []byte) (State, error) {
	sum := sha1.New()
	sum.Write(append(strconv.AppendInt([]byte("blob "), c.info.Size, 10), 0))
	n, err := io.CopyBuffer(io.MultiWriter(sum, also), io.LimitReader(c.Reader, c.info.Size), buffer)
	if err == nil && n != c.info.Size {
		err = errors.New("it changed while it was read")
	}
	return State{c.mode, hex.EncodeToString(sum.Sum(nil))}, err
}

// State hashes one file, unless it is over limit bytes.
func (f Folder) State(name string, limit int64) (State, error) {
	c, err := f.content(name)
	if c == nil {
		return State{}, err
	}
	defer c.close()
	if c.info.Size > limit {
		return State{}, hint.Because(hint.TooLarge, fmt.Errorf("%s is over %d MiB", name, limit>>20),
			"merge with a larger --copy-limit, or move it out of "+f.dir.Name(), name)
	}
	return c.pass(io.Discard, nil)
}

// Head returns up to the first MiB of a file, or a link's text.
func (f Folder) Head(name string) []byte {
	c, _ := f.content(name)
	if c == nil {
		return nil
	}
	defer c.close()
	data, _ := io.ReadAll(io.LimitReader(c, 1<<20))
	return data
}

// InGit reports whether a path is, or is in, a .git on any file system.
func InGit(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part = strings.TrimRight(part, ". "); strings.EqualFold(part, ".git") || strings.EqualFold(part, "git~1") {
			return true
		}
	}
	return false
}
