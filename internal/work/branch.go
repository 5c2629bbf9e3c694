package work

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

const (
	// TaskDir is a folder at the top of a branch that is no part of its work. Files pass through it, whatever the backend can mount.
	TaskDir    = ".hutch-task"
	resultFile = "result.json"
)

// Result is what a branch has done since it was made.
type Result struct {
	store.Versioned
	Changes []snapshot.Change `json:"changes,omitempty"`
	// Tips has the commit that each Pair has checked out. Commits means that one is new.
	Tips    []string `json:"tips"`
	Commits bool     `json:"commits,omitempty"`
	// Nested are new repositories, which cannot be joined.
	Nested []string `json:"nested,omitempty"`
}

func (r Result) isEmpty() bool { return len(r.Changes) == 0 && !r.Commits }

// Furnish comes before each sandbox on a branch. It leaves TaskDir with just these files.
func (w *Work) Furnish(files map[string][]byte) error {
	tree, err := os.OpenRoot(w.tree().Dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	err = cmp.Or(w.clearOverlayMarks(), tree.RemoveAll(TaskDir), tree.Mkdir(TaskDir, 0o777), tree.WriteFile(TaskDir+"/.gitignore", []byte("*\n"), 0o644))
	for name, data := range files {
		path := filepath.Join(TaskDir, name)
		err = cmp.Or(err, tree.MkdirAll(filepath.Dir(path), 0o777), tree.WriteFile(path, data, 0o644))
	}
	return err
}

// Ran follows each sandbox on a branch.
func (w *Work) Ran() { w.resumed = true }

// ReadTaskFile returns a plain file of TaskDir.
func (w *Work) ReadTaskFile(name string, most int64) ([]byte, error) {
	tree, err := os.OpenRoot(w.tree().Dir)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	return git.ReadFile(tree, TaskDir+"/"+name, most)
}

// Result brings a branch's commits out, compares its files, and records both.
func (w *Work) Result() (r Result, err error) {
	w.busy.Lock()
	defer w.busy.Unlock()
	if err := w.sync(true); err != nil {
		return r, err
	}
	if w.anyRefused() {
		return r, errors.New(hint.List(w.report(func(*gitpair.Pair) map[string]gitpair.Outcome { return nil })))
	}
	for _, pair := range w.Pairs {
		tip, err := pair.Tip()
		if err != nil {
			return r, err
		}
		r.Tips, r.Commits = append(r.Tips, tip), r.Commits || tip != pair.Base
	}
	if r.Changes, r.Nested, err = w.changesSinceBase(r.Commits); err != nil {
		return r, err
	}
	return r, w.folder.Write(resultFile, &r)
}

func (w *Work) changesSinceBase(committed bool) (changes []snapshot.Change, nested []string, err error) {
	tree, err := snapshot.Open(w.tree().Dir)
	if err != nil {
		return nil, nil, err
	}
	defer tree.Close()
	skip := append(w.inProject(hostpath.Strings(w.Withheld)), TaskDir)
	known := slices.Concat(skip, hostpath.Strings(w.base.Overlays))
	for _, top := range w.repositories() {
		known = append(known, filepath.ToSlash(filepath.Join(top, ".git")))
	}
	var listed []string
	// A commit may have made an ignored file count.
	if committed && slices.ContainsFunc(w.base.Files, func(f snapshot.File) bool { return f.Ignored }) || w.base.HasNewFiles(tree, known) {
		if listed, err = w.gather(w.tree(), (*gitpair.Pair).Listed); err != nil {
			return nil, nil, err
		}
		nested = slices.DeleteFunc(tree.Repositories(listed), w.isKnownRepository)
	}
	changes, err = w.base.Changes(tree, listed, skip, w.Limit)
	return changes, nested, err
}

// Reopen returns a branch that waits, with the Result that it had.
func (t *Trunk) Reopen(name string) (w *Work, r Result, err error) {
	if w, err = Open(t.machine, name); err != nil {
		return nil, r, err
	}
	if w.folder.Read(resultFile, &r) != nil || len(r.Tips) != len(t.Pairs) {
		err = hint.Because(hint.NotFound, fmt.Errorf("%q has been used since its task ended", name), "merge that copy by itself")
	} else if err = w.resumeCopy(string(t.Project)); err == nil {
		err = w.folder.Write(resultFile, &r)
	}
	if err != nil {
		w.Close()
		return nil, r, err
	}
	return w, r, nil
}

// HoldsNothing reports whether a branch with this Result may be dropped.
func (w *Work) HoldsNothing(r Result) bool {
	return r.isEmpty() && len(r.Nested) == 0 && !slices.ContainsFunc(w.Pairs, func(pair *gitpair.Pair) bool { return len(pair.Kept) > 0 })
}

// Park lets a branch wait for the user, and closes it.
func (w *Work) Park() ([]string, error) {
	defer w.Close()
	for _, pair := range w.Pairs {
		pair.LookAgain()
	}
	return w.Finish()
}

// SetAside discards a branch, which `hutch undo` can bring back, and closes it.
func (w *Work) SetAside() error {
	if _, err := w.Park(); err != nil {
		return err
	}
	return Discard(w.machine, w.Name)
}

// Drop removes a branch for good, and closes it.
func (w *Work) Drop() error {
	defer w.Close()
	w.State = Over
	return w.settle()
}
