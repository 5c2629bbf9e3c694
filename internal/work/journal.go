package work

import (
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
	return notices, hint.Wrap(err, w.stuckHint())
}

func (w *Work) stuckHint() string {
	return fmt.Sprintf("remove the cause, and the next hutch command completes it; `hutch discard %s` gives it up", hint.ShellWord(w.Name))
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
	if journal.Action == "undo" && journal.To == Waiting && journal.From != Waiting {
		// The user's gc may have taken the commits, so they are brought out afresh.
		for _, pair := range w.Pairs {
			pair.Kept = nil
		}
		_ = w.sync(true) // or else by the next diff or merge
	}
	w.State, w.Pending, w.Last = journal.To, nil, journal
	if err := w.save(); err != nil {
		return notices, err
	}
	return notices, w.settle()
}

// Discard drops the work, for now: Undo brings it back. It also gives up a journal that cannot be completed.
func Discard(machine Machine, name string) error {
	w, err := open(machine, name, store.Waiting, store.Active)
	if err != nil {
		return err
	}
	defer w.Close()
	if w.Pending = nil; w.State == Running {
		w.State = Held
	}
	journal := Journal{Action: "discard", To: Discarded}
	for _, pair := range w.Pairs {
		// What a live run kept aside is the user's by now.
		if w.Mode == policy.Copy && isFolder(string(pair.GitDir)) {
			journal.Repositories = append(journal.Repositories, pair.PlanDiscard())
		} else {
			journal.Repositories = append(journal.Repositories, gitpair.Update{})
		}
	}
	_, err = w.commit(journal)
	return err
}
