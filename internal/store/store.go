// Package store keeps hutch's state on disk. Files are written by rename, and
// each format carries a version: a newer one is refused, never rewritten.
package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	formatVersion = 1
	// maxDocument has room for the manifest of a few million files.
	maxDocument = 512 << 20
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

// Versioned is the first field of every Document.
type Versioned struct {
	Version int `json:"version"`
}

func (v *Versioned) format() *Versioned { return v }

// Document is what is stored as JSON.
type Document interface{ format() *Versioned }

// Read refuses a document that is damaged, or of a newer format.
func Read(path string, into Document) error {
	data, err := hostpath.ReadFile(path, maxDocument)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, into)
	switch version := into.format().Version; {
	case version > formatVersion:
		return hint.Wrap(fmt.Errorf("%s was written by a newer hutch (format %d)", path, version), "upgrade hutch")
	case err != nil || version < 1:
		return damaged(path)
	}
	return nil
}

func damaged(path string) error {
	return hint.Wrap(fmt.Errorf("%s is damaged", path), "repair it, or move it away to start afresh")
}

// Write replaces a document in one step.
func Write(path string, doc Document) error { return write(path, doc, hostpath.WriteFile) }

// WriteDurably is Write for what a power cut must not take.
func WriteDurably(path string, doc Document) error { return write(path, doc, hostpath.WriteDurably) }

func write(path string, doc Document, replace func(string, []byte) error) error {
	doc.format().Version = formatVersion
	data, err := json.Marshal(doc)
	if err != nil {
		return err
	}
	if err = replace(path, append(data, '\n')); disk.IsFull(err) {
		return hint.Wrap(err, "free some space, or set HUTCH_HOME to a folder on another disk")
	}
	return err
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
