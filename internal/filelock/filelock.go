// Package filelock takes advisory locks on files and folders. A lock ends with its holder's process.
//
// Two locks conflict even within one process, and no lock keeps anybody from reading or writing.
package filelock

import (
	"errors"
	"io/fs"
	"os"

	"github.com/hutch/hutch/internal/fileinfo"
)

// Mode is Exclusive or Shared, with NoWait or without.
type Mode int

const (
	// Exclusive admits no other holder.
	Exclusive Mode = 0
	// Shared admits other Shared holders.
	Shared Mode = 1
	// NoWait fails with ErrHeld instead of waiting.
	NoWait Mode = 2
)

// ErrHeld means that another holder is in the way.
var ErrHeld = errors.New("in use")

// Lock locks an open regular file until it is closed.
func Lock(file *os.File, mode Mode) error { return lock(file, mode) }

// Held is the lock that Hold took.
type Held struct{ file *os.File }

// Hold locks the file or folder at path, which can still be renamed, with its lock, or removed.
// It fails with fs.ErrNotExist if there is none, or if the last holder has taken it away.
// On Windows it does not conflict with Lock, so use only one of the two on a file.
func Hold(path string, mode Mode) (*Held, error) {
	file, id, err := open(path)
	if err != nil {
		return nil, err
	}
	held := &Held{file}
	if err = lock(file, mode); err == nil {
		if now, gone := fileinfo.Stat(path); gone != nil || now.ID != id {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		held.Close()
		return nil, err
	}
	return held, nil
}

// Close gives the lock back. It may be called again, and on nil.
func (h *Held) Close() error {
	if h == nil {
		return nil
	}
	return release(h.file)
}
