//go:build linux

package native

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

const pinsDir = mount.CoverDir + "/pins"

// rootFS builds the sandbox's file system.
type rootFS struct {
	entries []entry
	dir     *os.File
	// placed is what has been mounted so far, to tell whose folder a path is in.
	placed []backend.Mount
	// toSeal are the tmpfs mounts that become read-only once they are filled.
	toSeal []*os.File
	// onImage means that the root is an image's, and writable.
	onImage bool
}

// openSources takes hold of every host path that the plan names.
func openSources(entries []entry) (*rootFS, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("use the new mount namespace: %w", err)
	}
	for i, e := range entries {
		if !e.FromHost() || e.tree != nil {
			continue
		}
		var err error
		if entries[i].tree, err = mount.Clone(unix.AT_FDCWD, e.Source); err != nil {
			return nil, err
		}
	}
	return &rootFS{entries: entries}, nil
}

// build assembles the new root, moves into it, and lets go of the old one.
func (r *rootFS) build(o orders) error {
	// The modes given below are meant exactly; commands get the user's own mask.
	defer unix.Umask(unix.Umask(0))
	if err := r.stage(o); err != nil {
		return err
	}
	for i, e := range r.entries {
		var err error
		if e.Kind == backend.Overlay {
			e.tree, err = newOverlay(e.tree, r.entries[i-1].tree)
		}
		if err == nil && e.Target != "" && e.Kind != backend.Image {
			err = r.add(e)
		}
		if err != nil {
			return fmt.Errorf("put %s in the sandbox: %w", e.Target, err)
		}
	}
	if err := r.pinAncestors(); err != nil {
		return fmt.Errorf("pin folders: %w", err)
	}
	// With both arguments alike, the old root ends up on top of the new, where it can be detached.
	if err := errors.Join(unix.Fchdir(int(r.dir.Fd())), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return fmt.Errorf("detach the host's root: %w", err)
	}
	for _, tree := range r.toSeal {
		err := unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		if err := errors.Join(err, tree.Close()); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
	}
	return nil
}

// stage mounts the root, with what every sandbox has.
func (r *rootFS) stage(o orders) error {
	devices, err := cloneDevices()
	if err != nil {
		return err
	}
	// It must hang somewhere until pivot_root, and /dev is no longer needed.
	if i := slices.IndexFunc(r.entries, func(e entry) bool { return e.Kind == backend.Image }); i > 0 {
		r.dir, err = mountImage(r.entries[i], r.entries[i-1].tree, "/dev", o.Lasting)
		if r.onImage = true; err == nil {
			err = errors.Join(r.addSealed("/dev"), r.addSealed(mount.CoverDir))
		}
	} else if r.dir, err = mount.New("tmpfs", mount.Writable, "mode", "755"); err == nil {
		r.toSeal = append(r.toSeal, r.dir)
		err = unix.MoveMount(int(r.dir.Fd()), "", unix.AT_FDCWD, "/dev", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("make the new root: %w", err)
	}
	for path, dir := range map[string]bool{mount.EmptyFile: false, mount.EmptyDir: true, pinsDir: true} {
		place, err := r.create(path, dir)
		if err != nil {
			return err
		}
		place.Close()
	}
	if err := r.add(entry{Mount: backend.Mount{Kind: backend.Memory, Target: link.GuestDir, Writable: true}}); err != nil {
		return err
	}
	return errors.Join(r.addDevices(devices), r.addProc(o.Identity), r.addSys())
}

// addSealed mounts an empty folder that ends up read-only.
func (r *rootFS) addSealed(target string) error {
	place, err := r.mountPoint(target, true)
	if err != nil {
		return err
	}
	defer place.Close()
	fresh, err := mount.New("tmpfs", mount.Writable, "mode", "755")
	if err != nil {
		return err
	}
	r.toSeal, r.placed = append(r.toSeal, fresh), append(r.placed, backend.Mount{Kind: backend.Memory, Target: target})
	return mount.Attach(fresh, place)
}

func (r *rootFS) add(e entry) (err error) {
	tree := e.tree
	switch e.Kind {
	case backend.Symlink:
		return r.symlink(e.Source, e.Target)
	case backend.Memory:
		options := []string{"mode", "1777"}
		if e.Size > 0 {
			options = append(options, "size", strconv.FormatInt(e.Size, 10))
		}
		tree, err = mount.New("tmpfs", mount.Writable, options...)
	case backend.GuestFile:
		tree, err = r.guestFile(e.Source)
	case backend.Hide, backend.Seal:
		if tree, err = r.coverFor(e.Mount); errors.Is(err, fs.ErrNotExist) {
			return nil // it went away since the plan was made
		}
	}
	if err != nil {
		return err
	}
	attrs := uint64(mount.ReadOnly)
	if e.Writable {
		attrs = mount.Writable
	}
	if err := r.mount(tree, e.Target, attrs); err != nil {
		return err
	}
	r.placed = append(r.placed, e.Mount)
	return nil
}

// mount puts tree at target, and closes it.
func (r *rootFS) mount(tree *os.File, target string, attrs uint64) error {
	defer tree.Close()
	if err := mount.Restrict(tree, attrs); err != nil {
		return err
	}
	place, err := r.mountPoint(target, mount.IsDir(tree))
	if err != nil {
		return err
	}
	defer place.Close()
	return mount.Attach(tree, place)
}

func (r *rootFS) locate(path string) (*os.File, error) {
	return mount.Locate(int(r.dir.Fd()), "."+path)
}
func (r *rootFS) clone(path string) (*os.File, error) { return mount.Clone(int(r.dir.Fd()), "."+path) }

func (r *rootFS) guestFile(name string) (*os.File, error) {
	path := filepath.Join(link.GuestDir, name)
	place, err := r.create(path, false)
	if err != nil {
		return nil, err
	}
	place.Close()
	return r.clone(path)
}

func (r *rootFS) coverFor(m backend.Mount) (*os.File, error) {
	if m.Kind == backend.Seal {
		return r.clone(m.Target)
	}
	place, err := r.locate(m.Target)
	if err != nil {
		return nil, err
	}
	defer place.Close()
	if mount.IsDir(place) {
		return r.clone(mount.EmptyDir)
	}
	return r.clone(mount.EmptyFile)
}

// holder returns the mount that path is in. Its Kind is 0 for the root itself.
func (r *rootFS) holder(path string) backend.Mount {
	var deepest backend.Mount
	for _, m := range r.placed {
		if hostpath.Within(path, m.Target) && len(m.Target) >= len(deepest.Target) {
			deepest = m
		}
	}
	return deepest
}

// pinAncestors keeps the sandbox from renaming a folder above a cover, which
// would leave the file uncovered in the next run. The kernel will not rename a
// folder that is a mount point anywhere in the namespace. So the mounts are
// stacked out of the way: in place, they would make `git mv` cross devices.
func (r *rootFS) pinAncestors() error {
	var pins []string
	for _, m := range r.placed {
		for dir := filepath.Dir(m.Target); ; dir = filepath.Dir(dir) {
			holder := r.holder(dir)
			movable := (holder.Kind == backend.Shared || holder.Kind == backend.Overlay) && holder.Writable
			if inImage := r.onImage && holder.Kind == 0 && m.Kind == backend.Shared; !movable && !inImage || holder.Target == dir || dir == "/" {
				break
			}
			pins = append(pins, dir)
		}
	}
	if len(pins) == 0 {
		return nil
	}
	slices.Sort(pins)
	for _, dir := range append(slices.Compact(pins), mount.EmptyDir) {
		tree, err := r.clone(dir)
		if err == nil {
			err = r.mount(tree, pinsDir, mount.ReadOnly)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
