package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
)

// The ledger names each container before it exists, so that none is forgotten whenever hutch is killed.
// An entry in liveDir is locked by its keeper. One in keptDir is that of a lasting sandbox that has stopped.
const (
	liveDir, keptDir = "live", "kept"
	ledgerVersion    = 1
	maxRecord        = 4 << 20
	// retryAfter keeps an engine that is down from slowing every command.
	retryAfter = 5 * time.Second
	// birthTime is how long an engine may still be making a container that a killed hutch asked for.
	birthTime = 10 * time.Second
)

type record struct {
	Version   int            `json:"version"`
	Engine    engine.Address `json:"engine"`
	Container string         `json:"container"`
	Sandbox   string         `json:"sandbox"`
	Key       string         `json:"key"`
	Lasting   bool           `json:"lasting,omitempty"`
	Entered   time.Time      `json:"entered"`
	// GiveBack is the engine's command that returns to the user what other accounts have written. It is set once one has run.
	GiveBack []string `json:"give_back,omitempty"`
}

type entry struct {
	record
	ledger string
	file   *os.File
}

// lockEntry fails with fs.ErrNotExist if the last holder has taken the file away.
func lockEntry(path string, openFlags int, mode filelock.Mode) (*os.File, error) {
	file, err := filelock.OpenFile(path, os.O_RDWR|openFlags, 0o600)
	if err != nil {
		return nil, err
	}
	err = filelock.Lock(file, mode)
	held, _ := file.Stat()
	if now, _ := os.Stat(path); err == nil && !os.SameFile(held, now) {
		err = fs.ErrNotExist
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// enter reports with before whether the sandbox has had a container.
func enter(owner backend.Owner, r record) (e *entry, before bool, err error) {
	r.Version, r.Sandbox, r.Key, r.Lasting, r.Entered = ledgerVersion, owner.Name, owner.Key, owner.Lasting, time.Now().UTC()
	e = &entry{record: r, ledger: owner.Ledger}
	if err := errors.Join(os.MkdirAll(filepath.Join(e.ledger, liveDir), 0o700), os.MkdirAll(filepath.Join(e.ledger, keptDir), 0o700)); err != nil {
		return nil, false, err
	}
	if err := errors.Join(checkVersion(e.path(liveDir)), checkVersion(e.path(keptDir))); err != nil {
		return nil, false, err
	}
	for err = fs.ErrNotExist; errors.Is(err, fs.ErrNotExist); {
		e.file, err = lockEntry(e.path(liveDir), os.O_CREATE, filelock.Exclusive)
	}
	if err != nil {
		return nil, false, err
	}
	var last record
	if json.NewDecoder(io.LimitReader(e.file, maxRecord)).Decode(&last) == nil {
		before, e.GiveBack = true, last.GiveBack
	}
	if err := e.write(); err != nil {
		e.file.Close()
		return nil, false, err
	}
	return e, os.Remove(e.path(keptDir)) == nil || before, nil
}

// checkVersion refuses an entry that a newer hutch has written.
func checkVersion(path string) error {
	var last record
	if file, err := filelock.OpenFile(path, os.O_RDONLY, 0); err == nil {
		_ = json.NewDecoder(io.LimitReader(file, maxRecord)).Decode(&last) // a field of another type does not keep it from the version
		file.Close()
	}
	if last.Version > ledgerVersion {
		return hint.Wrap(fmt.Errorf("%s was written by a newer hutch (format %d)", path, last.Version), "upgrade hutch")
	}
	return nil
}

// write works in place, since the lock is the file's. What follows the document is ignored.
func (e *entry) write() error {
	data, _ := json.Marshal(e.record)
	if _, err := e.file.WriteAt(data, 0); err != nil {
		return fmt.Errorf("record the container: %w", err)
	}
	return nil
}

func (e *entry) path(dir string) string { return filepath.Join(e.ledger, dir, e.Container) }

// settle follows the container's end.
func (e *entry) settle() {
	if e.GiveBack = nil; e.Lasting {
		_ = e.write()
		_ = os.Rename(e.file.Name(), e.path(keptDir))
	} else {
		_ = os.Remove(e.file.Name())
	}
}

// clear ends the container, and removes it unless it is to last. It reports whether there was one to remove.
func (e *entry) clear(ctx context.Context) (removed bool, err error) {
	if err := e.removeHelpers(ctx); err != nil {
		return false, err
	}
	if !e.Lasting {
		removed, err = e.Engine.Remove(ctx, e.Container)
	} else if found, _, findErr := e.Engine.Container(ctx, e.Container); found.State.Running || found.State.Paused {
		_, err = e.Engine.Output(ctx, "kill", "--", e.Container)
	} else {
		err = findErr
	}
	if err == nil {
		if e.GiveBack != nil {
			_ = e.Engine.Run(ctx, nil, io.Discard, e.GiveBack...) // a folder or the image may be gone
		}
		e.settle()
	}
	return removed, err
}

// removeHelpers is for one whose keeper was killed before it ran. --rm does not take that, and Podman keeps the container whose network it has.
func (e *entry) removeHelpers(ctx context.Context) error {
	names, err := e.Engine.Output(ctx, "ps", "--all", "--filter=label="+labelKey+"="+e.Key, "--format={{.Names}}")
	for name := range strings.FieldsSeq(names) {
		if name != e.Container && err == nil {
			_, err = e.Engine.Remove(ctx, name)
		}
	}
	return err
}

// Sweep ends the containers whose keepers are gone. With exists, it also removes
// those of lasting sandboxes that are no more, and tries again whatever failed a moment ago.
func Sweep(ctx context.Context, ledger string, exists func(sandbox, key string) bool) (removed, left []string) {
	for _, dir := range []string{liveDir, keptDir} {
		if dir == keptDir && exists == nil {
			break
		}
		files, _ := os.ReadDir(filepath.Join(ledger, dir))
		for _, file := range files {
			if info, err := file.Info(); err != nil || exists == nil && info.ModTime().After(time.Now()) {
				continue
			}
			switch gone, err := sweepOne(ctx, ledger, filepath.Join(ledger, dir, file.Name()), exists); {
			case err != nil:
				left = append(left, fmt.Sprintf("the container %s (%v)", file.Name(), err))
			case gone:
				removed = append(removed, "the container "+file.Name())
			}
		}
	}
	return removed, left
}

func sweepOne(ctx context.Context, ledger, path string, exists func(sandbox, key string) bool) (removed bool, err error) {
	e := &entry{ledger: ledger}
	if e.file, err = lockEntry(path, 0, filelock.NoWait); err != nil {
		return false, nil
	}
	defer e.file.Close()
	if err := json.NewDecoder(io.LimitReader(e.file, maxRecord)).Decode(&e.record); e.Version > ledgerVersion {
		return false, nil
	} else if err != nil {
		return false, os.Remove(path) // it was never written, so no container was made
	}
	orphan := e.Lasting && exists != nil && !exists(e.Sandbox, e.Key)
	if path == e.path(keptDir) && !orphan {
		return false, nil
	}
	if orphan {
		e.Lasting = false
	}
	if young := time.Since(e.Entered) < birthTime; young && !e.Lasting && !orphan {
		if _, has, err := e.Engine.Container(ctx, e.Container); err == nil && !has {
			return false, nil
		}
	}
	began := time.Now()
	if removed, err = e.clear(ctx); err != nil {
		later := time.Now().Add(retryAfter + 10*time.Since(began))
		_ = os.Chtimes(path, later, later)
	} else if orphan {
		e.Engine.Untag(ctx, carriedImage(e.Container))
	}
	return removed, err
}
