package native

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Mounts are made and placed by descriptor, and no path is allowed to cross a
// link: a sandbox that is running beside this one may be changing the tree.

const (
	writableAttrs = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyAttrs = writableAttrs | unix.MOUNT_ATTR_RDONLY
	// A read-only device still takes writes, but its mode cannot be changed.
	deviceAttrs = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY

	cloneFlags  = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
	attachFlags = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
)

// noLinks opens the last part of a path even if it is a link, and fails at any earlier one.
var noLinks = unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}

func locate(dir int, path string) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, &noLinks)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// cloneTree returns a detached copy of the mounts at and beneath path.
func cloneTree(dir int, path string) (*os.File, error) {
	place, err := locate(dir, path)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	fd, err := unix.OpenTree(int(place.Fd()), "", cloneFlags)
	if err != nil {
		return nil, &fs.PathError{Op: "share", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// newTree returns a detached, new file system. options are pairs of key and value, which is "" for a flag.
func newTree(kind string, attrs int, options ...string) (_ *os.File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("mount a new %s: %w", kind, err)
		}
	}()
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	for i := 0; i < len(options); i += 2 {
		if options[i+1] == "" {
			err = unix.FsconfigSetFlag(config, options[i])
		} else {
			err = unix.FsconfigSetString(config, options[i], options[i+1])
		}
		if err != nil {
			return nil, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attrs)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), kind), nil
}

// newOverlay returns a writable view of lower that keeps its changes in layer. It closes both.
func newOverlay(lower, layer *os.File) (*os.File, error) {
	// Layers must be attached. The old root is about to go, and its /usr is no longer needed.
	for _, tree := range []*os.File{lower, layer} {
		defer tree.Close()
		if err := errors.Join(restrict(tree, writableAttrs), unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, "/usr", unix.MOVE_MOUNT_F_EMPTY_PATH)); err != nil {
			return nil, err
		}
	}
	path := func(tree *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/", tree.Fd()) }
	// volatile: unmounting would otherwise sync the whole disk.
	return newTree("overlay", writableAttrs,
		"lowerdir", path(lower), "upperdir", path(layer)+"upper", "workdir", path(layer)+"work", "userxattr", "", "volatile", "")
}

// restrict also stops mounts from spreading between the tree and its origin.
func restrict(tree *os.File, attrs uint64) error {
	return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: attrs, Propagation: unix.MS_PRIVATE})
}

func attach(tree, place *os.File) error {
	return unix.MoveMount(int(tree.Fd()), "", int(place.Fd()), "", attachFlags)
}

func isDir(file *os.File) bool {
	var info unix.Stat_t
	return unix.Fstat(int(file.Fd()), &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR
}
