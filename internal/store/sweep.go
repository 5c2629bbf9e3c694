package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Sweep removes the scratch folders of keepers that were killed and, once a
// day, what Prune does. Whatever it cannot remove waits for the next call.
func (s *Store) Sweep() {
	stamp := filepath.Join(s.Dir, "swept")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < 24*time.Hour {
		s.sweepScratch()
		return
	}
	_ = os.WriteFile(stamp, []byte("\n"), 0o600)
	s.Prune()
}

func (s *Store) sweepScratch() (removed, left []string) {
	parent := filepath.Join(s.Dir, "scratch")
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		dir := filepath.Join(parent, entry.Name())
		if held, err := lockExisting(dir, false); err == nil {
			if removeAll(dir) == nil {
				removed = append(removed, dir)
			} else {
				left = append(left, dir)
			}
			held.Close()
		}
	}
	return removed, left
}

// Prune also removes dead keepers' sockets, sandboxes whose creation was cut short, and the
// events of old runs. It returns what it removed, and what would not go.
func (s *Store) Prune() (removed, left []string) {
	removed, left = s.sweepScratch()
	for _, f := range s.Folders() {
		if !f.Has(socketFile) && (f.IsLasting() || !f.Has(specFile) && !f.isOldRun()) {
			continue
		}
		if path, err := f.prune(); err != nil {
			left = append(left, path)
		} else if path != "" {
			removed = append(removed, path)
		}
	}
	return removed, left
}

func (f Folder) prune() (path string, err error) {
	held, err := lockExisting(f.Dir, false)
	if err != nil {
		return "", nil
	}
	defer held.Close()
	if f.RemoveSocket() {
		path = f.Path(socketFile)
	}
	switch {
	case f.IsLasting():
	case f.Has(specFile):
		if managed, err := lock(f.Path("manage"), false); err == nil {
			defer managed.Close()
			return f.Dir, f.Clear()
		}
	case f.isOldRun():
		return f.Dir, removeAll(f.Dir)
	}
	return path, nil
}

// isOldRun is false where a lasting sandbox has lost its Spec, or has yet to get one.
func (f Folder) isOldRun() bool {
	if f.Has(vaultFile) || f.Has(OwnFiles) || f.Has(Image) {
		return false
	}
	for _, path := range []string{f.Dir, f.Path(eventsFile)} {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) <= keepEnded {
			return false
		}
	}
	err := Read(f.Path(recordFile), new(Record))
	return err == nil || errors.Is(err, fs.ErrNotExist)
}
