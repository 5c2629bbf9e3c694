//go:build !linux

package snapshot

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

func (f Folder) mkdir(name string) error {
	return f.in(name, func(dir *os.Root, base string) error { return dir.Mkdir(base, 0o777) })
}

// create follows no link, since the file must be new.
func create(dir *os.Root, base string, mode fs.FileMode) (*os.File, error) {
	return dir.OpenFile(base, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

func (f Folder) makeEmpty(name string) error {
	return f.in(name, func(dir *os.Root, base string) error {
		file, err := create(dir, base, 0o644)
		if err != nil {
			return err
		}
		return file.Close()
	})
}

// copyLink goes by path, which suits a copy that no sandbox has yet.
func (f Folder) copyLink(from Folder, name string) error {
	return hint.Wrap(disk.Clone(from.dir.Name(), f.dir.Name(), name), linkAdvice)
}

func (f Folder) unlink(name string, folder bool) error {
	return f.in(name, func(dir *os.Root, base string) error {
		switch seen, err := dir.Lstat(base); {
		case err != nil:
			return err
		case folder && !seen.IsDir():
			return errNoFolder
		case !folder && seen.IsDir():
			return errors.New("it is a folder")
		}
		return dir.Remove(base)
	})
}

func (f Folder) replace(name string, state State, blob string) error {
	return f.in(name, func(dir *os.Root, base string) error {
		_ = dir.Remove(draftName)
		err := writeDraft(dir, state, blob)
		if crash.Point(); err == nil {
			err = dir.Rename(draftName, base)
		}
		if err != nil {
			_ = dir.Remove(draftName)
		}
		return err
	})
}

func writeDraft(dir *os.Root, state State, blob string) error {
	if state.Mode&fs.ModeSymlink != 0 {
		text, err := hostpath.ReadFile(blob, maxLinkText)
		if err != nil {
			return err
		}
		return hint.Wrap(dir.Symlink(filepath.FromSlash(string(text)), draftName), linkAdvice)
	}
	from, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := create(dir, draftName, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	// Root's files belong to whoever owns their folder, as those that its sandboxes write do.
	if os.Geteuid() == 0 {
		if folder, err := fileinfo.LstatIn(dir, "."); err == nil {
			_ = to.Chown(folder.UID, folder.GID)
		}
	}
	return errors.Join(err, to.Chmod(state.Mode.Perm()), to.Close())
}

// copy leaves the new file's details in c.info. into holds the file itself.
func (t *taker) copy(c *content, into Folder, name string, buffer []byte) (state State, err error) {
	// Never a hard link, through which the sandbox could write the user's file.
	if !t.noReflink.Load() && clone(c.Reader.(*os.File), into.dir, name) {
		state, err = c.pass(io.Discard, buffer)
	} else {
		t.noReflink.Store(true)
		state, err = t.copyBytes(c, into.dir, name, buffer)
	}
	// The time stays, so that neither git nor make takes the file for new.
	if err == nil {
		err = cmp.Or(into.dir.Chtimes(name, time.Time{}, time.Unix(0, c.info.modified)), into.dir.Chmod(name, c.mode))
	}
	if err == nil {
		c.info, err = into.stat(name)
	}
	return state, err
}

func (t *taker) copyBytes(c *content, into *os.Root, name string, buffer []byte) (State, error) {
	if err := t.count(c.info.size); err != nil {
		return State{}, err
	}
	to, err := create(into, name, 0o600)
	if err != nil {
		return State{}, err
	}
	state, err := c.pass(to, buffer)
	return state, cmp.Or(err, to.Close())
}
