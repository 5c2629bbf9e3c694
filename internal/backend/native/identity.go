//go:build linux

package native

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
	"github.com/hutch/hutch/internal/spawn"
)

// identity says who the sandbox is to the host.
type identity int

const (
	asCaller identity = iota
	// asRemappedRoot is an id that owns nothing. Even without capabilities the
	// host's root could read /etc/shadow and write /proc/sys.
	asRemappedRoot
	// asMaskedRoot is the fallback: the host's root, with those things masked.
	asMaskedRoot
)

var errCannotRemap = errors.New("root cannot be remapped here")

func callerIdentity() identity {
	if spawn.OwnsSystem() {
		return asRemappedRoot
	}
	return asCaller
}

// isCaller reports whether the caller keeps their own ids inside.
func isCaller(user link.Account) bool { return user.UID == os.Geteuid() && user.GID == os.Getegid() }

func caller() link.Account { return link.Account{UID: os.Geteuid(), GID: os.Getegid()} }

func (who identity) processAttributes(user link.Account) *syscall.SysProcAttr {
	if who == asRemappedRoot {
		return spawn.UnprivilegedAs(user.UID, user.GID)
	}
	return spawn.CallerAs(user.UID, user.GID)
}

// remapTrees clones the user's paths as idmapped mounts, by index in the plan:
// each one's owner appears as the sandbox's id, and owns what the sandbox creates there.
func remapTrees(plan backend.Plan, guestPID int, probe bool) (map[int]*os.File, error) {
	maps := idMaps{program: plan.Program, guestPID: guestPID, guest: plan.User, byOwner: map[[2]int]*os.File{}}
	defer maps.close()
	trees := map[int]*os.File{}
	for i, m := range plan.Mounts {
		if !m.FromHost() || m.Kind == backend.System {
			continue
		}
		tree, err := mount.Clone(unix.AT_FDCWD, m.Source)
		if probe && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if errors.Is(err, unix.EPERM) {
			return trees, fmt.Errorf("%w (it lacks CAP_SYS_ADMIN)", errCannotRemap)
		}
		if err != nil {
			return trees, err
		}
		trees[i] = tree
		if err := maps.apply(tree, m); err != nil {
			return trees, err
		}
	}
	return trees, nil
}

// idMaps holds one user namespace for each owner, which is how an id map is named.
type idMaps struct {
	program  string
	guestPID int
	guest    link.Account
	byOwner  map[[2]int]*os.File
}

func (maps idMaps) apply(tree *os.File, m backend.Mount) error {
	var info unix.Stat_t
	if err := unix.Fstat(int(tree.Fd()), &info); err != nil {
		return err
	}
	// A tool that anyone may use stays unmapped, so root's private files in it stay shut.
	public := info.Mode&0o004 != 0
	if m.Kind == backend.Tool && public {
		return nil
	}
	namespace, err := maps.namespace(int(info.Uid), int(info.Gid))
	if err != nil {
		return err
	}
	err = unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())})
	if err != nil && (m.Writable || !public) {
		return fmt.Errorf("%w (the file system of %s has no idmapped mounts)", errCannotRemap, m.Source)
	}
	return nil
}

func (maps idMaps) namespace(uid, gid int) (*os.File, error) {
	owner := [2]int{uid, gid}
	if known := maps.byOwner[owner]; known != nil {
		return known, nil
	}
	pid := maps.guestPID
	if uid != maps.guest.UID || gid != maps.guest.GID {
		// This child only waits for orders that never come.
		attr := spawn.UnprivilegedAs(uid, gid)
		attr.Cloneflags = unix.CLONE_NEWUSER
		holder, err := child.Start(maps.program, Entry, attr)
		if err != nil {
			return nil, fmt.Errorf("map user %d: %w", uid, err)
		}
		defer holder.Close()
		pid = holder.PID
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
	maps.byOwner[owner] = namespace
	return namespace, err
}

func (maps idMaps) close() {
	for _, namespace := range maps.byOwner {
		namespace.Close()
	}
}

// withRootFilesHidden hides whatever in /etc an ordinary user could not read.
func withRootFilesHidden(mounts []backend.Mount) ([]backend.Mount, error) {
	var taken []string
	for _, m := range mounts {
		if m.Kind != backend.System && hostpath.Within(m.Target, "/etc") {
			taken = append(taken, m.Target)
		}
	}
	mounts = slices.Clone(mounts)
	err := filepath.WalkDir("/etc", func(path string, file fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) || hostpath.WithinAny(path, taken) {
			return nil
		}
		if err != nil {
			return err
		}
		if info, err := file.Info(); err == nil && info.Mode()&0o004 == 0 {
			mounts = append(mounts, backend.Mount{Kind: backend.Hide, Target: path})
			if file.IsDir() {
				return fs.SkipDir
			}
		}
		return nil
	})
	return mounts, err
}
