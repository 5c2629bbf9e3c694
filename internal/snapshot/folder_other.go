//go:build !linux

package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// Folder is an open tree of files. An os.Root follows the links that stay in it, so
// each path is taken a name at a time, and what is opened must be what was seen there.
type Folder struct{ dir *os.Root }

// errNoFolder means that a file or a link stands in the place of a folder.
var errNoFolder = errors.New("it is not a folder")

// Open opens the tree at dir.
func Open(dir string) (Folder, error) {
	root, err := os.OpenRoot(dir)
	return Folder{root}, err
}

// Close closes it.
func (f Folder) Close() {
	if f.dir != nil {
		f.dir.Close()
	}
}

// Now is the time that a file would be stamped with now, or a little earlier: files go by a coarser clock.
func Now() int64 { return time.Now().Add(-clockLag).UnixNano() }

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoFolder) }

// checkName refuses what would reach another file than the one that it names.
func checkName(dir *os.Root, base string) error {
	if base == ".." || !hostpath.Plain(base) || hostpath.IsAlias(dir, base) {
		return hint.Wrap(errors.New("on this system that name is no file's, or stands for another's"), "rename it in the sandbox, or use --to-branch")
	}
	return nil
}

func enter(parent *os.Root, base string) (*os.Root, error) {
	if err := checkName(parent, base); err != nil {
		return nil, err
	}
	seen, err := parent.Lstat(base)
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, errNoFolder
	}
	// With the dot, a FIFO that has just taken its place is an error, not a hang.
	dir, err := parent.OpenRoot(base + "/.")
	if err != nil {
		return nil, err
	}
	if opened, err := dir.Stat("."); err != nil || !os.SameFile(seen, opened) {
		dir.Close()
		return nil, errNoFolder
	}
	return dir, nil
}

func (f Folder) folder(name string) (Folder, error) {
	dir := f.dir
	for base := range strings.SplitSeq(name, "/") {
		next, err := enter(dir, base)
		if dir != f.dir {
			dir.Close()
		}
		if dir = next; err != nil {
			return Folder{}, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
	return Folder{dir}, nil
}

// in calls use with the folder that holds name, and name's last part.
func (f Folder) in(name string, use func(dir *os.Root, base string) error) (err error) {
	if dir := path.Dir(name); dir != "." {
		if f, err = f.folder(dir); err != nil {
			return err
		}
		defer f.Close()
	}
	if err = checkName(f.dir, path.Base(name)); err == nil {
		err = use(f.dir, path.Base(name))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (f Folder) entries(most int) ([]fs.DirEntry, error) {
	dir, err := f.dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(most)
}

func detailsOf(info fileinfo.Info) details {
	return details{info.Mode.Type(), info.Mode.Perm() & permissions, true, info.ID.Inode, info.Size, info.Changed.UnixNano(), info.Modified.UnixNano()}
}

// stat is no error if nothing is there.
func (f Folder) stat(name string) (found details, err error) {
	err = f.in(name, func(dir *os.Root, base string) error {
		info, err := fileinfo.LstatIn(dir, base)
		if err == nil {
			found = detailsOf(info)
		}
		return err
	})
	if absent(err) {
		err = nil
	}
	return found, err
}

func (f Folder) glance(name string) details {
	info, _ := f.stat(name)
	return info
}

func (c *content) close() {
	if file, isFile := c.Reader.(*os.File); isFile {
		file.Close()
	}
}

// content is nil if name is neither a file nor a link.
func (f Folder) content(name string) (c *content, err error) {
	err = f.in(name, func(dir *os.Root, base string) error {
		seen, err := dir.Lstat(base)
		switch {
		case err != nil:
		case fileinfo.IsLink(seen):
			var text string
			if text, err = dir.Readlink(base); err == nil {
				c = &content{strings.NewReader(filepath.ToSlash(text)), fs.ModeSymlink, details{size: int64(len(text))}}
			}
		case seen.Mode().Type()&^fs.ModeIrregular == 0: // on Windows, a file in OneDrive is irregular
			c, err = openFile(dir, base, seen)
		}
		return err
	})
	if absent(err) {
		err = nil
	}
	return c, err
}

func openFile(dir *os.Root, base string, seen fs.FileInfo) (*content, error) {
	file, err := dir.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	opened, _ := file.Stat()
	info, err := fileinfo.Of(file)
	if err != nil || !os.SameFile(seen, opened) {
		file.Close()
		return nil, cmp.Or(err, errors.New("it changed while it was read"))
	}
	found := detailsOf(info)
	return &content{file, found.perm, found}, nil
}

// reflinkInto declines: only Linux can share blocks with a file that exists.
func (*content) reflinkInto(*os.File) bool { return false }
