package mount

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Create makes a path and its parents beneath root. Whatever an earlier sandbox left in the
// way, a link above all, is renamed and never followed.
func Create(root *os.File, path string, dir bool) (*os.File, error) {
	above, name := filepath.Split(path)
	parent := root
	if above != "/" {
		var err error
		if parent, err = Locate(int(root.Fd()), "."+above+"."); err != nil {
			parent, err = Create(root, filepath.Clean(above), true)
		}
		if err != nil {
			return nil, err
		}
		defer parent.Close()
	}
	return createIn(int(parent.Fd()), name, dir)
}

func createIn(parent int, name string, dir bool) (*os.File, error) {
	for tries := 0; ; tries++ {
		var err error
		if dir {
			err = unix.Mkdirat(parent, name, 0o755)
		} else {
			err = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return nil, &fs.PathError{Op: "create", Path: name, Err: err}
		}
		place, locateErr := Locate(parent, name)
		if locateErr != nil || err == nil || tries > 0 || IsDir(place) == dir {
			return place, locateErr
		}
		place.Close()
		if err := MoveAside(parent, name); err != nil {
			return nil, err
		}
	}
}

// MoveAside renames what is in the way.
func MoveAside(parent int, name string) error {
	if err := unix.Renameat(parent, name, parent, name+".moved-"+rand.Text()[:6]); err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "move aside", Path: name, Err: err}
	}
	return nil
}
