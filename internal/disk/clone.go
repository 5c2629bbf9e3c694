package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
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

// errLeftOut marks a special file that is not copied.
var errLeftOut = errors.New("left out")

// links has the copy of each file with several names.
type links map[fileinfo.ID]string

func (made links) clone(from *os.Root, name, to string) error {
	info, err := fileinfo.LstatIn(from, name)
	if err != nil {
		return err
	}
	switch info.Mode.Type() {
	case fs.ModeSymlink:
		text, err := from.Readlink(name)
		return cmp.Or(err, copyLink(from, name, text, to))
	case fs.ModeDir:
		// An overlay's scratch folder has no permissions at all.
		if err = os.Mkdir(to, 0o700); err == nil && (name != "work" || info.Mode.Perm() != 0) {
			err = made.cloneFolder(from, name, to)
		}
	case 0:
		if id := info.ID; made[id] != "" {
			return os.Link(made[id], to)
		} else if info.Links > 1 {
			made[id] = to
		}
		err = cloneFile(from, name, to, info.Size)
	case fs.ModeNamedPipe, fs.ModeDevice | fs.ModeCharDevice: // an overlay's mark for a deleted file is device 0
		if err = copySpecial(from, name, to); errors.Is(err, errLeftOut) {
			return nil
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return cmp.Or(os.Chmod(to, info.Mode&(fs.ModePerm|fs.ModeSticky)), os.Chtimes(to, time.Time{}, info.Modified))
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
	if err := copyMarks(dir, to); err != nil {
		return err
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
	from, err := parent.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	if cloneWhole(from, path) {
		return nil
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	return copyData(to, from, size)
}
