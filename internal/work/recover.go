package work

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch/hutch/internal/store"
)

// Recover finishes what killed commands began, and prunes what can no longer be undone.
func Recover(machine Machine) (notices []string) {
	for _, folder := range machine.Store.WorkFolders(store.Active) {
		if folder.Lock() != nil {
			continue
		}
		w := &Work{machine: machine, folder: folder}
		err := folder.Read(recordFile, &w.Record)
		var told []string
		if errors.Is(err, fs.ErrNotExist) {
			err = folder.Remove(true) // its command never ran
		} else if err == nil {
			w.bind()
			told, err = w.resume()
		}
		if w.Close(); err != nil {
			told = append(told, err.Error())
		}
		for _, line := range told {
			notices = append(notices, fmt.Sprintf("%s was interrupted: %s", cmp.Or(w.Name, "a run"), line))
		}
	}
	for _, folder := range machine.Store.WorkFolders(store.Done) {
		if info, err := os.Stat(filepath.Join(folder.Dir, recordFile)); err != nil || time.Since(info.ModTime()) < undoLife {
			continue
		}
		if w, err := load(machine, folder); err == nil {
			_ = folder.Remove(true)
			w.Close()
		}
	}
	return notices
}

func (w *Work) resume() ([]string, error) {
	if err := w.applyJoining(w.blobs()); err != nil {
		return nil, err
	}
	switch {
	case w.Trial:
		w.State = Over
	case w.Pending != nil:
		notices, err := w.applyPending()
		if err == nil {
			notices = append(notices, "the "+w.Last.Action+" is now complete")
		}
		return notices, err
	case w.State == Running:
		notices, err := w.Finish()
		if w.State == Checkpoint {
			notices = append(notices, "that includes whatever you changed after it was killed")
		}
		return notices, err
	}
	return nil, w.settle()
}
