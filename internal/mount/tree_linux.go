package mount

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// The attributes of a mount.
const (
	Writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	ReadOnly = Writable | unix.MOUNT_ATTR_RDONLY
	// Device is read-only, which still takes writes, but its mode cannot be changed.
	Device = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY

	cloneFlags  = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
	attachFlags = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
)

var noLinks = unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}

// Locate opens the last part of a path even if it is a link, and fails at any earlier one.
func Locate(dir int, path string) (*os.File, error) {
	fd, err := unix.Openat2(dir, path, &noLinks)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Clone returns a detached copy of the mounts at and beneath path.
func Clone(dir int, path string) (*os.File, error) {
	place, err := Locate(dir, path)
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

// New returns a detached, new file system. options are pairs of key and value, which is "" for a flag.
func New(kind string, attrs int, options ...string) (_ *os.File, err error) {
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

// Restrict also stops mounts from spreading between the tree and its origin.
func Restrict(tree *os.File, attrs uint64) error {
	return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: attrs, Propagation: unix.MS_PRIVATE})
}

// Attach puts a detached tree in a place.
func Attach(tree, place *os.File) error {
	return unix.MoveMount(int(tree.Fd()), "", int(place.Fd()), "", attachFlags)
}

// IsDir takes what Locate or Clone returns.
func IsDir(file *os.File) bool {
	var info unix.Stat_t
	return unix.Fstat(int(file.Fd()), &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR
}

// IsRoot reports whether something is mounted at place.
func IsRoot(place *os.File) bool {
	var info unix.Statx_t
	return unix.Statx(int(place.Fd()), "", unix.AT_EMPTY_PATH, 0, &info) == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
