package work

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// IsWaiting reports whether work waits under a name.
func IsWaiting(machine Machine, name string) bool {
	return machine.Store.WorkFolder(store.Waiting, name).Exists()
}

// Resume returns the copy of a project that waits under a name, running again. Close must follow.
func Resume(machine Machine, name, project string) (*Work, error) {
	w, err := Open(machine, name)
	if err != nil {
		return nil, err
	}
	if err := w.resumeCopy(project); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Work) resumeCopy(project string) error {
	if w.State != Waiting || string(w.Project) != project {
		return nameTaken(w.Name)
	}
	m, err := w.manifest()
	if err != nil {
		return err
	}
	w.overlays = m.Overlays
	// A branch's Result will no longer be all that it holds.
	if err := os.RemoveAll(w.path(resultFile)); err != nil {
		return err
	}
	if err := w.clearOverlayMarks(); err != nil {
		return err
	}
	if err := w.shelve(store.Active); err != nil {
		return err
	}
	w.State, w.Named, w.Last, w.resumed = Running, true, nil, true
	return w.save()
}

func (w *Work) clearOverlayMarks() error {
	for i := range w.overlays {
		// A volatile overlay leaves this mark, and will not be mounted over it.
		scratch := filepath.Join(w.overlayDir(i), "work", "work")
		_ = os.Chmod(scratch, 0o700)
		for _, name := range []string{"incompat", "incompat/volatile"} {
			_ = os.Chmod(filepath.Join(scratch, name), 0o700)
		}
		if err := os.RemoveAll(scratch); err != nil {
			return err
		}
	}
	return nil
}

// Resumed reports whether Resume made it, so that it needs no Create or Fill.
func (w *Work) Resumed() bool { return w.resumed }

// Writable returns the folders that its sandbox can write: its git directories, and its copy.
func (w *Work) Writable() (gitDirs, copied []string) {
	for _, pair := range w.Pairs {
		gitDirs = append(gitDirs, pair.PrivateDir())
	}
	if w.Mode == policy.Copy {
		copied = append(copied, w.tree().Dir)
	}
	for i := range w.overlays {
		copied = append(copied, filepath.Join(w.overlayDir(i), "upper"))
	}
	return gitDirs, copied
}

// DropIfUnchanged removes a copy that waits under a name, if it holds no work. It reports whether nothing waits any more.
func DropIfUnchanged(machine Machine, name string) bool {
	w, err := Open(machine, name)
	if err != nil {
		return !IsWaiting(machine, name)
	}
	defer w.Close()
	if w.State != Waiting || w.sync(true) != nil || w.anyRefused() || w.holdsChanges() {
		return false
	}
	if ignored, err := w.ignoredChanges(); err != nil || len(ignored) > 0 {
		_, err = w.commit(Journal{Action: "discard", To: Discarded}) // no work, but `undo` can still bring them back
		return err == nil
	}
	w.State = Over
	return w.settle() == nil
}

// Fork makes a copy wait under a second name too. Its sandbox must be frozen or stopped.
func Fork(machine Machine, from, to string) error {
	source := machine.Store.WorkFolder(store.Active, from)
	if !source.Exists() {
		if source = machine.Store.WorkFolder(store.Waiting, from); !source.Exists() {
			return nil
		}
		if source.Lock() != nil {
			return stillRunning(from)
		}
		defer source.Unlock()
	}
	var record Record
	if err := source.Read(recordFile, &record); err != nil {
		return err
	}
	w := &Work{Record: Record{Name: to, Named: true, Snapshot: true}, machine: machine, folder: machine.Store.WorkFolder(store.Active, to)}
	if err := w.Create(); err != nil {
		return err
	}
	defer w.Close()
	entries, err := os.ReadDir(source.Dir)
	for _, entry := range entries {
		if err == nil && entry.Name() != recordFile {
			err = disk.Clone(source.Dir, w.folder.Dir, entry.Name())
		}
	}
	if err == nil {
		record.Name, record.Generation, record.State, record.Last, record.Plan = to, w.Generation, Waiting, nil, ""
		w.Record = record
		w.bind()
		err = w.each(func(pair *gitpair.Pair) error {
			pair.Kept = nil
			return pair.ChooseNamespace(w.namespace(), false)
		})
	}
	if err != nil {
		return errors.Join(err, w.folder.Remove(true))
	}
	return cmp.Or(w.save(), w.sync(true), w.settle())
}
