package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hostpath"
)

// draftName is always the same, so that repeating a write clears what a crash left of it.
const draftName = ".hutch-incoming"

// Stale lists the files that are neither as steps find them nor as they leave them.
func (f Folder) Stale(steps []Change) []string {
	var stale []string
	for _, step := range steps {
		now, err := f.State(string(step.Path), math.MaxInt64)
		if err != nil || now.Entry() != step.Before.Entry() && now.Entry() != step.After.Entry() {
			stale = append(stale, string(step.Path))
		}
	}
	return stale
}

// Apply makes the changes, and can be repeated after a crash. It leaves alone,
// and returns, the files that someone else has changed meanwhile.
func (f Folder) Apply(steps []Change, blobs Blobs) (skipped []string, err error) {
	// Removals go first, since a file may be taking a folder's place.
	for _, removing := range []bool{true, false} {
		for _, step := range steps {
			if (step.After.ID == "") != removing {
				continue
			}
			name := string(step.Path)
			now, err := f.State(name, math.MaxInt64)
			switch {
			case err != nil:
			case now.Entry() != step.Before.Entry() && now.Entry() != step.After.Entry():
				_ = f.unlink(path.Join(path.Dir(name), draftName), 0)
				skipped = append(skipped, name)
			case removing:
				err = f.remove(name, now.ID != "")
			case now.Entry() != step.After.Entry():
				err = f.write(name, step.After, blobs)
			}
			if err != nil {
				return skipped, err
			}
			crash.Point()
		}
	}
	return skipped, nil
}

func (f Folder) unlink(name string, flags int) error {
	return f.in(name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
}

// remove also removes the folders that it leaves empty, as git does.
func (f Folder) remove(name string, present bool) error {
	if present {
		if err := f.unlink(name, 0); err != nil {
			return err
		}
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if err := f.unlink(dir, unix.AT_REMOVEDIR); err != nil && !absent(err) {
			break
		}
	}
	return nil
}

func (f Folder) removeEmptyFolders(dir string) {
	entries, _ := f.list(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			f.removeEmptyFolders(path.Join(dir, entry.Name()))
		}
	}
	_ = f.unlink(dir, unix.AT_REMOVEDIR)
}

func (f Folder) write(name string, state State, blobs Blobs) error {
	for i, c := range name {
		if c != '/' {
			continue
		}
		if err := f.in(name[:i], func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) }); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	f.removeEmptyFolders(name)
	return f.in(name, func(dir int, base string) error {
		_ = unix.Unlinkat(dir, draftName, 0)
		err := writeDraft(dir, state, blobs.path(state.ID))
		if crash.Point(); err == nil {
			err = unix.Renameat(dir, draftName, dir, base)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, draftName, 0)
		}
		return err
	})
}

func writeDraft(dir int, state State, blob string) error {
	if state.Mode&fs.ModeSymlink != 0 {
		text, err := hostpath.ReadFile(blob, unix.PathMax)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(text), dir, draftName)
	}
	from, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer from.Close()
	fd, err := unix.Openat(dir, draftName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), draftName)
	_, err = io.Copy(to, from)
	// Root's files belong to whoever owns their folder, as those that its sandboxes write do.
	if folder := new(unix.Stat_t); os.Geteuid() == 0 && unix.Fstat(dir, folder) == nil {
		_ = to.Chown(int(folder.Uid), int(folder.Gid))
	}
	return errors.Join(err, to.Chmod(state.Mode.Perm()), to.Close())
}
