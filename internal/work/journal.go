package work

import (
	"cmp"
	"fmt"

	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

// Journal is one change to the project, worked out in full before any of it is made.
type Journal struct {
	// Action is "merge", "discard" or "undo". From and To are the work's State before and after.
	Action string `json:"action,omitempty"`
	From   State  `json:"from,omitempty"`
	To     State  `json:"to,omitempty"`

	Files []snapshot.Change `json:"files,omitempty"`
	// Repositories has one Update for each Pair.
	Repositories []gitpair.Update `json:"repositories,omitempty"`
}

// commit applies a journal. Once it is recorded, the next command completes it if this one cannot.
func (w *Work) commit(journal Journal) ([]string, error) {
	if err := w.shelve(store.Active); err != nil {
		return nil, hint.Wrap(err, "wait until the sandbox of that name has ended")
	}
	journal.From, w.Pending = w.State, &journal
	if err := w.save(); err != nil {
		return nil, err
	}
	notices, err := w.applyPending()
	return notices, hint.Wrap(err, "remove the cause: the next hutch command then completes the "+journal.Action)
}

func (w *Work) applyPending() (notices []string, err error) {
	journal := w.Pending
	if len(journal.Files) > 0 {
		project, err := snapshot.Open(string(w.Project))
		if err != nil {
			return nil, err
		}
		defer project.Close()
		skipped, err := project.Apply(journal.Files, w.blobs())
		if err != nil {
			return nil, err
		}
		if len(skipped) > 0 {
			notices = append(notices, "left as they are, since you changed them meanwhile: "+hint.List(skipped))
		}
	}
	for i, update := range journal.Repositories {
		pair := w.Pairs[i]
		stale, err := pair.Apply(update, "hutch: "+journal.Action)
		if err == nil && journal.To == Merged {
			pair.CarryUpstreams()
		}
		if pair.Rest(); err != nil {
			return notices, err
		}
		if len(stale) > 0 {
			notices = append(notices, fmt.Sprintf("left where they are, since you moved them meanwhile: %s; the sandbox's are under %s", hint.List(stale), pair.Namespace))
		}
	}
	w.State, w.Pending, w.Last = journal.To, nil, journal
	if err := w.save(); err != nil {
		return notices, err
	}
	return notices, w.settle()
}

// Discard drops the work, for now: Undo brings it back.
func (w *Work) Discard() error {
	journal := Journal{Action: "discard", To: Discarded}
	for _, pair := range w.Pairs {
		// What a live run kept aside is the user's by now.
		if w.Mode == policy.Copy && isFolder(string(pair.CommonDir)) {
			journal.Repositories = append(journal.Repositories, pair.PlanDiscard())
		} else {
			journal.Repositories = append(journal.Repositories, gitpair.Update{})
		}
	}
	_, err := w.commit(journal)
	return err
}

// Undo takes back the last merge, discard or checkpointed run with this name, and says which it was.
func Undo(machine Machine, name string) (undone string, notices []string, err error) {
	w, err := open(machine, name, store.Waiting, store.Done)
	if err != nil {
		return "", nil, hint.Wrap(err, "a merge, a discard, or a run with --checkpoint can be undone for seven days")
	}
	defer w.Close()
	if w.Last == nil || w.Last.Action == "undo" {
		return "", nil, hint.Because(hint.NotFound, fmt.Errorf("%q has nothing to undo", name), "it is waiting for `hutch merge` or `hutch discard`")
	}
	journal := Journal{Action: "undo", To: cmp.Or(w.Last.From, Over), Files: snapshot.Reversed(w.Last.Files)}
	var stale []string
	if len(journal.Files) > 0 {
		project, err := snapshot.Open(string(w.Project))
		if err != nil {
			return "", nil, err
		}
		defer project.Close()
		stale = append(project.Stale(journal.Files), project.Blocked(journal.Files)...)
	}
	for i, update := range w.Last.Repositories {
		journal.Repositories = append(journal.Repositories, update.Reversed())
		refs, err := w.Pairs[i].Stale(update)
		if err != nil {
			return "", nil, err
		}
		stale = append(stale, refs...)
	}
	if len(stale) > 0 {
		return "", nil, hint.Because(hint.Conflict, fmt.Errorf("an undo would lose what you have changed since, in %s", hint.List(stale)),
			"nothing has changed; set those changes aside first", stale...)
	}
	undone = cmp.Or(w.Last.Action, "run")
	notices, err = w.commit(journal)
	return undone, notices, err
}
