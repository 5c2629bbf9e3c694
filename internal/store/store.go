// Package store keeps hutch's state on disk. Files are written by rename, and
// each format carries a version: a newer one is refused, never rewritten.
package store

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// Store is the state folder.
type Store struct {
	// Dir is its real path.
	Dir string
}

// DefaultDir is HUTCH_HOME, or else hutch's folder under XDG_STATE_HOME, or where this system keeps such things.
func DefaultDir(home string) string {
	if dir := os.Getenv("HUTCH_HOME"); dir != "" {
		return dir
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "hutch")
	}
	return usualDir(home)
}

// Open makes dir if it is missing.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = makePrivate(dir)
	}
	if err == nil {
		dir, err = hostpath.Real(dir)
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("open the state folder: %w", err), "set HUTCH_HOME to a folder that you can write")
	}
	return &Store{dir}, nil
}

// CacheDir holds what can be learned again.
func (s *Store) CacheDir() string { return filepath.Join(s.Root(), "cache") }

// LedgerDir is where backends note what they have made outside the state folder.
func (s *Store) LedgerDir() string { return filepath.Join(s.Dir, "containers") }

// PlanDir has a plan's tasks, their states and their output.
func (s *Store) PlanDir(name string) string { return filepath.Join(s.PlansDir(), key(name)) }

// PlansDir has each PlanDir.
func (s *Store) PlansDir() string { return filepath.Join(s.Dir, "plans") }

// MachinesDir has the kernels, root disks and templates of virtual machines. All can be made again.
func (s *Store) MachinesDir() string { return filepath.Join(s.Root(), "machines") }

// Key tells this state folder from others, where they share an engine.
func (s *Store) Key() string { return key(s.Dir) }

// key turns any name into a folder name, so that case and punctuation keep two names apart.
func key(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:12])
}

var errLocked = filelock.ErrHeld

// Lock makes dir, and waits until no other process holds it.
func Lock(dir string) (io.Closer, error) { return lock(dir, true) }

// lock makes dir and holds it until the result is closed, or this process ends.
func lock(dir string, wait bool) (*filelock.Held, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		held, err := lockExisting(dir, wait)
		if !errors.Is(err, fs.ErrNotExist) {
			return held, err
		}
	}
}

func lockExisting(dir string, wait bool) (*filelock.Held, error) {
	if wait {
		return filelock.Hold(dir, filelock.Exclusive)
	}
	return filelock.Hold(dir, filelock.Exclusive|filelock.NoWait)
}

// removeAll also removes folders that were made read-only, as Go's module cache is.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
