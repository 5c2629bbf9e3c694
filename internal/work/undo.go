package work

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

// Undo takes back the last merge, discard or checkpointed run with this name, and says which it was.
// Undoing a run can be taken back in turn, since what it removes is nowhere else.
func Undo(machine Machine, name string) (undone string, notices []string, err error) {
	w, err := open(machine, name, store.Waiting, store.Done)
	if err != nil {
		return "", nil, hint.Wrap(err, "a merge, a discard, or a run with --checkpoint can be undone for seven days")
	}
	defer w.Close()
	if w.Last == nil || w.Last.Action == "undo" && (w.State == Waiting || w.State == Held) {
		next := "it is waiting for `hutch merge` or `hutch discard`"
		if w.Generation > 0 {
			next += "; the earlier work of that name is now " + hint.ShellWord(earlierName(name, w.Generation))
		}
		return "", nil, hint.Because(hint.NotFound, fmt.Errorf("%q has nothing to undo", name), next)
	}
	journal, err := w.planUndo()
	if err != nil {
		return "", nil, err
	}
	if undone = w.Last.Action; undone == "" || w.State == Checkpoint {
		undone = "run"
	}
	if notices, err = w.commit(journal); err == nil && journal.To == Undone {
		notices = append(notices, fmt.Sprintf("a second `hutch undo %s` brings all of it back", hint.ShellWord(name)))
	}
	return undone, notices, err
}

func (w *Work) planUndo() (Journal, error) {
	journal := Journal{Action: "undo", To: cmp.Or(w.Last.From, Undone), Files: snapshot.Reversed(w.Last.Files)}
	if w.Last.Action != "discard" {
		if err := w.checkProject(); err != nil {
			return journal, err
		}
	}
	stale, err := w.keepReplaced(journal.Files)
	if err != nil {
		return journal, err
	}
	for i, update := range w.Last.Repositories {
		back := update.Reversed()
		if journal.To == Waiting {
			back.Moves = slices.DeleteFunc(back.Moves, func(m gitpair.Move) bool { return strings.HasPrefix(m.Ref, git.Ours) && m.New != "" })
		}
		journal.Repositories = append(journal.Repositories, back)
		overtaken, err := w.Pairs[i].Overtaken(update)
		if w.Pairs[i].Rest(); err != nil {
			return journal, err
		}
		stale = append(stale, overtaken...)
	}
	if stale = slices.Compact(slices.Sorted(slices.Values(stale))); len(stale) > 0 {
		return journal, hint.Because(hint.Conflict, fmt.Errorf("an undo would lose what you have changed since, in %s", hint.List(stale)),
			"nothing has changed; set those changes aside first", stale...)
	}
	return journal, nil
}

// keepReplaced stores the bytes that steps will replace, unless some files are not as steps expect. It returns those.
func (w *Work) keepReplaced(steps []snapshot.Change) (stale []string, err error) {
	if len(steps) == 0 {
		return nil, nil
	}
	project, err := snapshot.Open(string(w.Project))
	if err != nil {
		return nil, err
	}
	defer project.Close()
	if stale = append(project.Stale(steps), project.Blocked(steps)...); len(stale) > 0 {
		return stale, nil
	}
	blobs := w.blobs()
	for i, step := range steps {
		now, err := project.State(string(step.Path), math.MaxInt64)
		if err = cmp.Or(err, blobs.Keep(project, string(step.Path), now.ID)); err != nil {
			return nil, err
		}
		steps[i].Before = now
	}
	return nil, nil
}

func earlierName(name string, generation int) string { return fmt.Sprintf("%s.%d", name, generation) }

// NextEarlierName returns the name that finished work will have once its own is used again.
func NextEarlierName(machine Machine, name string) string {
	var earlier Record
	_ = machine.Store.WorkFolder(store.Done, name).Read(recordFile, &earlier)
	return earlierName(name, earlier.Generation+1)
}

// makeWay renames the finished work that has this one's name, so that it can still be undone.
func (w *Work) makeWay() error {
	earlier, err := load(w.machine, w.machine.Store.WorkFolder(store.Done, w.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer earlier.Close()
	for w.Generation = earlier.Generation + 1; ; w.Generation++ {
		if err := earlier.folder.Rename(earlierName(w.Name, w.Generation)); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
}
