package snapshot

import (
	"errors"
	"io/fs"
	"math"
	"path"

	"github.com/hutch/hutch/internal/crash"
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
				_ = f.unlink(path.Join(path.Dir(name), draftName), false)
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

// remove also removes the folders that it leaves empty, as git does.
func (f Folder) remove(name string, present bool) error {
	if present {
		if err := f.unlink(name, false); err != nil {
			return err
		}
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if err := f.unlink(dir, true); err != nil && !absent(err) {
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
	_ = f.unlink(dir, true)
}

func (f Folder) write(name string, state State, blobs Blobs) error {
	for i, c := range name {
		if c != '/' {
			continue
		}
		if err := f.mkdir(name[:i]); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	f.removeEmptyFolders(name)
	return f.replace(name, state, blobs.path(state.ID))
}
