package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
)

const (
	// pinAfter spares a short command its pins. Removing a branch and pruning it takes git longer.
	pinAfter  = 20 * time.Millisecond
	syncEvery = 200 * time.Millisecond
)

// CopyIsKept begins the notice that says so.
const CopyIsKept = "the copy is kept as "

func (w *Work) syncMode() gitpair.Mode {
	return map[policy.WorkspaceMode]gitpair.Mode{policy.ReadOnly: gitpair.ReadOnly, policy.Copy: gitpair.Waiting}[w.Mode]
}

func (w *Work) sync(final bool) error {
	return w.each(func(pair *gitpair.Pair) error {
		changed, err := pair.Sync(w.syncMode(), final)
		if changed {
			err = errors.Join(err, w.save())
		}
		return err
	})
}

// Follow carries commits both ways until ctx ends. What fails is tried again, and at last by Finish.
func (w *Work) Follow(ctx context.Context) {
	pinned := false
	for wait := pinAfter; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		began := time.Now()
		w.busy.Lock()
		if pinned = pinned || w.each((*gitpair.Pair).Pin) == nil; wait > pinAfter {
			_ = w.sync(false)
		}
		w.busy.Unlock()
		// A repository that is slow to look at is looked at less often.
		wait = min(max(syncEvery, 4*time.Since(began)), 10*time.Second)
	}
}

// CatchUp does now what Follow soon would.
func (w *Work) CatchUp() {
	w.busy.Lock()
	defer w.busy.Unlock()
	if w.State == Running {
		_ = w.sync(false)
	}
}

// Finish brings out the last commits of a sandbox that has ended, and keeps
// what must be kept. It returns what the user should be told.
func (w *Work) Finish() (notices []string, err error) {
	w.busy.Lock()
	defer w.busy.Unlock()
	stuck := w.sync(true)
	refused := w.anyRefused()
	name := hint.ShellWord(w.Name)
	w.State = Over
	switch {
	case w.Mode == policy.Copy && w.Snapshot:
		notices = w.report(func(*gitpair.Pair) map[string]gitpair.Outcome { return nil })
		if w.Named || stuck != nil || refused || w.holdsChanges() {
			w.State = Waiting
			notices = append(notices, fmt.Sprintf(CopyIsKept+"%s: see `hutch diff %[1]s`, then `hutch merge %[1]s` or `hutch discard %[1]s`", name))
		}
	case w.Mode != policy.Copy:
		notices = w.report(func(pair *gitpair.Pair) map[string]gitpair.Outcome { return pair.Kept })
		if w.Snapshot {
			if w.Last, err = w.checkpoint(); err != nil {
				notices = append(notices, "this run cannot be undone: "+err.Error())
			} else {
				w.State = Checkpoint
				notices = append(notices, fmt.Sprintf("`hutch undo %s` takes this run back", name))
			}
		}
		for _, pair := range w.Pairs {
			if added := pair.NewSubmodules(); len(added) > 0 {
				refused, notices = true, slices.Insert(notices, 0, "a new submodule's repository does not come out: "+hint.List(added))
			}
		}
		if stuck != nil || refused {
			w.State = Held
			notices = append(notices, fmt.Sprintf("the sandbox's git data is kept: `hutch merge %s` tries again, and `hutch discard %[1]s` drops it", name))
		}
	}
	if stuck != nil {
		notices = slices.Insert(notices, 0, "the sandbox's commits could not be brought out: "+stuck.Error())
	}
	if w.State != Over {
		if err := w.save(); err != nil {
			return notices, err
		}
	}
	return notices, w.settle()
}

func (w *Work) anyRefused() bool {
	return slices.ContainsFunc(w.Pairs, func(pair *gitpair.Pair) bool { return len(pair.Refused) > 0 })
}

// holdsChanges is true too if it cannot be told.
func (w *Work) holdsChanges() bool {
	if slices.ContainsFunc(w.Pairs, func(pair *gitpair.Pair) bool { return len(pair.PlanDiscard().Moves) > 0 }) {
		return true
	}
	changes, nested, err := w.changes()
	return err != nil || len(changes)+len(nested) > 0
}

// report says what each repository has kept aside or refused.
func (w *Work) report(kept func(*gitpair.Pair) map[string]gitpair.Outcome) []string {
	var lines []string
	for _, pair := range w.Pairs {
		for _, line := range pair.Report(kept(pair)) {
			if len(pair.Top) > len(w.Project) {
				line = w.relative(string(pair.Top)) + ": " + line
			}
			lines = append(lines, line)
		}
	}
	return lines
}

func (w *Work) manifest() (snapshot.Manifest, error) {
	var m manifest
	err := w.folder.Read(manifestFile, &m)
	return m.Manifest, err
}

// changes returns the files that differ from the start, and each .git that is new.
func (w *Work) changes() (changes []snapshot.Change, nested []string, err error) {
	if !w.Snapshot {
		return nil, nil, nil
	}
	m, err := w.manifest()
	if err != nil {
		return nil, nil, err
	}
	listed, err := w.gather(w.tree(), (*gitpair.Pair).Listed)
	if err != nil {
		return nil, nil, err
	}
	tree, err := snapshot.Open(w.tree().Dir)
	if err != nil {
		return nil, nil, err
	}
	defer tree.Close()
	if changes, err = m.Changes(tree, append(hostpath.Strings(w.Counted), listed...), w.inProject(hostpath.Strings(w.Withheld)), w.Limit); err != nil {
		return nil, nil, err
	}
	return changes, slices.DeleteFunc(tree.Repositories(listed), w.isKnownRepository), nil
}

func (w *Work) isKnownRepository(dotGit string) bool {
	top := filepath.Join(string(w.Project), filepath.Dir(dotGit))
	return slices.ContainsFunc(w.Pairs, func(pair *gitpair.Pair) bool { return pair.IsRepository() && hostpath.Same(string(pair.Top), top) })
}

// checkpoint records what a live run did, with the bytes that an undo needs.
func (w *Work) checkpoint() (*Journal, error) {
	changes, _, err := w.changes()
	journal := &Journal{Files: changes}
	for _, c := range changes {
		err = cmp.Or(err, w.blobs().Own(c.Before.ID))
	}
	return journal, cmp.Or(err, w.each(func(pair *gitpair.Pair) error {
		update, err := pair.Applied()
		journal.Repositories = append(journal.Repositories, update)
		return err
	}))
}
