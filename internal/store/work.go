package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hostpath"
)

// Shelf is where a sandbox's work lies. A folder changes shelves by rename.
type Shelf string

const (
	// Active work has a keeper. If it is not locked, that was killed.
	Active Shelf = "active"
	// Waiting work is the user's to merge or discard, and is never pruned.
	Waiting Shelf = "waiting"
	// Done work is kept for a while, to be undone.
	Done Shelf = "done"
)

// ErrInUse means that another process holds the folder.
var ErrInUse = errLocked

// WorkFolder holds one sandbox's git directories and its copy of the project.
type WorkFolder struct {
	Dir   string
	store *Store
	lock  *filelock.Held
}

// WorkFolder returns the folder for a name, which need not exist.
func (s *Store) WorkFolder(shelf Shelf, name string) *WorkFolder {
	return &WorkFolder{Dir: filepath.Join(s.Dir, "work", string(shelf), key(name)), store: s}
}

// WorkFolders lists a shelf.
func (s *Store) WorkFolders(shelf Shelf) []*WorkFolder {
	parent := filepath.Join(s.Dir, "work", string(shelf))
	entries, _ := os.ReadDir(parent)
	folders := make([]*WorkFolder, len(entries))
	for i, entry := range entries {
		folders[i] = &WorkFolder{Dir: filepath.Join(parent, entry.Name()), store: s}
	}
	return folders
}

// Exists reports whether the folder does.
func (f *WorkFolder) Exists() bool {
	_, err := os.Lstat(f.Dir)
	return err == nil
}

// Create makes the folder, which must not exist, and locks it.
func (f *WorkFolder) Create() error {
	for {
		err := os.Mkdir(f.Dir, 0o700)
		if errors.Is(err, fs.ErrNotExist) {
			if err = os.MkdirAll(filepath.Dir(f.Dir), 0o700); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		// Until it is locked, another command may take it for a leftover and remove it.
		if f.lock, err = lockExisting(f.Dir, true); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}

// Lock fails with ErrInUse, or fs.ErrNotExist.
func (f *WorkFolder) Lock() (err error) {
	f.lock, err = lockExisting(f.Dir, false)
	return err
}

// Unlock does nothing if the folder is not locked.
func (f *WorkFolder) Unlock() { f.lock.Close() }

// Read reads one of the folder's documents.
func (f *WorkFolder) Read(name string, into Document) error {
	return Read(filepath.Join(f.Dir, name), into)
}

// Write replaces one.
func (f *WorkFolder) Write(name string, doc Document) error {
	defer crash.Point()
	return Write(filepath.Join(f.Dir, name), doc)
}

// Shelve moves the folder. On the shelf Done, it replaces an older one of its name.
func (f *WorkFolder) Shelve(shelf Shelf) error {
	defer crash.Point()
	to := &WorkFolder{Dir: filepath.Join(f.store.Dir, "work", string(shelf), filepath.Base(f.Dir)), store: f.store}
	if to.Dir == f.Dir {
		return nil
	}
	if shelf == Done && to.Lock() == nil {
		err := to.Remove(true)
		if to.Unlock(); err != nil {
			return err
		}
	}
	return f.rename(to.Dir)
}

// Rename gives the folder another name on its shelf. It fails with fs.ErrExist if any work has that name.
func (f *WorkFolder) Rename(name string) error {
	for _, shelf := range []Shelf{Active, Waiting, Done} {
		if f.store.WorkFolder(shelf, name).Exists() {
			return fs.ErrExist
		}
	}
	return f.rename(filepath.Join(filepath.Dir(f.Dir), key(name)))
}

func (f *WorkFolder) rename(to string) error {
	err := hostpath.Rename(f.Dir, to)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), hostpath.Rename(f.Dir, to))
	}
	if err == nil {
		f.Dir = to
	}
	return err
}

// Remove deletes the folder: now, or in the next Sweep, beside the next start.
func (f *WorkFolder) Remove(now bool) error {
	if err := f.rename(f.store.ScratchPath()); err != nil || !now {
		return err
	}
	crash.Point()
	return removeAll(f.Dir)
}
