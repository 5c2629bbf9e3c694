//go:build linux

package native

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/mount"
)

// mountPoint returns the place for a mount, and makes it if that changes nothing of the user's.
func (r *rootFS) mountPoint(target string, dir bool) (*os.File, error) {
	place, err := r.locate(target)
	if err == nil {
		if mount.IsDir(place) == dir {
			return place, nil
		}
		place.Close()
	}
	switch holder := r.holder(target); holder.Kind {
	case 0:
		// Moving /bin aside would break it.
		if r.onImage && !errors.Is(err, fs.ErrNotExist) {
			return nil, errors.New("the image has a link or another kind of file in the way; name the place that it leads to")
		}
	case backend.Memory, backend.Private, backend.Overlay:
	case backend.System, backend.Tool:
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, errors.New("a link or another kind of file is in the way")
		}
		if err := r.reopen(target); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("that would need a new mount point in %s", holder.Target)
	}
	return r.create(target, dir)
}

func (r *rootFS) create(path string, dir bool) (*os.File, error) {
	return mount.Create(r.dir, path, dir)
}

func (r *rootFS) symlink(text, path string) error {
	parent, err := r.mountPoint(filepath.Dir(path), true)
	if err != nil {
		return err
	}
	defer parent.Close()
	fd, name := int(parent.Fd()), filepath.Base(path)
	if err := unix.Symlinkat(text, fd, name); !errors.Is(err, unix.EEXIST) {
		return err
	}
	existing := make([]byte, len(text)+1)
	if n, err := unix.Readlinkat(fd, name, existing); err == nil && string(existing[:n]) == text {
		return nil
	}
	return errors.Join(mount.MoveAside(fd, name), unix.Symlinkat(text, fd, name))
}

// reopen makes room for missing in a read-only folder of programs, by putting a
// tmpfs with the same entries in the place of its nearest existing parent.
func (r *rootFS) reopen(missing string) error {
	dir := filepath.Dir(missing)
	old, err := r.locate(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return r.reopen(dir)
	}
	if err != nil {
		return err
	}
	defer old.Close()
	files, err := os.ReadDir(fmt.Sprintf("/proc/self/fd/%d", old.Fd()))
	if err != nil {
		return err
	}
	fresh, err := mount.New("tmpfs", mount.Writable, "mode", "755")
	if err != nil {
		return err
	}
	r.toSeal = append(r.toSeal, fresh)
	if err := mount.Attach(fresh, old); err != nil {
		return err
	}
	r.placed = append(r.placed, backend.Mount{Kind: backend.Memory, Target: dir})
	for _, file := range files {
		if err := r.carryOver(old, filepath.Join(dir, file.Name())); err != nil {
			return err
		}
	}
	return nil
}

// carryOver keeps an entry of a reopened folder as it was, with any mounts in it.
func (r *rootFS) carryOver(old *os.File, path string) error {
	tree, err := mount.Clone(int(old.Fd()), filepath.Base(path))
	if err != nil {
		return err
	}
	defer tree.Close()
	place, err := r.create(path, mount.IsDir(tree))
	if err != nil {
		return err
	}
	defer place.Close()
	if r.holder(path).Target != path {
		r.placed = append(r.placed, backend.Mount{Kind: backend.System, Target: path})
	}
	return mount.Attach(tree, place)
}
