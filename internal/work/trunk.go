package work

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/snapshot"
	"github.com/hutch/hutch/internal/store"
)

// Trunk is a copy that no sandbox has. Its branches are copies of it, which are joined to it one at a time.
//
// Each branch is also whole work of its own, against the project as the trunk first saw it. So one that cannot be joined waits like any other copy.
type Trunk struct {
	*Work
	start snapshot.Manifest
	// ids are start's files, and startBlobs those of them that git does not have.
	ids        map[string]string
	startBlobs []string
	// ignored has files, and folders with a final slash. counted is Counted.
	ignored, counted map[hostpath.Name]bool

	// changing is shared while a branch is made. planning is held for each use of git in the blobs.
	changing sync.RWMutex
	planning sync.Mutex
	// net is all that has been joined since NewTrunk.
	net map[hostpath.Name]snapshot.Change
}

// NewTrunk takes a copy that is filled, or resumed.
func NewTrunk(w *Work) (t *Trunk, err error) {
	t = &Trunk{Work: w, ids: map[string]string{}, ignored: map[hostpath.Name]bool{}, counted: map[hostpath.Name]bool{}, net: map[hostpath.Name]snapshot.Change{}}
	if t.start, err = w.manifest(); err != nil {
		return nil, err
	}
	if w.Plan != w.Name {
		w.Plan = w.Name
		if err := w.save(); err != nil {
			return nil, err
		}
	}
	needed := map[string]bool{}
	for _, file := range t.start.Files {
		t.ids[string(file.Path)], t.ignored[file.Path], needed[file.ID] = file.ID, file.Ignored, true
	}
	for _, name := range w.Counted {
		t.counted[name] = true
	}
	if w.resumed { // it may be the fork of a copy that a sandbox has built in
		names, err := w.gather(w.tree(), (*gitpair.Pair).Ignored)
		if err != nil {
			return nil, err
		}
		for _, name := range hostpath.Names(names) {
			t.ignored[name] = true
		}
	}
	kept, err := w.blobs().Kept()
	t.startBlobs = slices.DeleteFunc(kept, func(id string) bool { return !needed[id] })
	return t, err
}

func (t *Trunk) isIgnored(name hostpath.Name) bool {
	for i := range name {
		if name[i] == '/' && t.ignored[name[:i+1]] {
			return true
		}
	}
	return t.ignored[name]
}

// Branch makes one. It must end in Join and Leave, in Park, or in Drop.
func (t *Trunk) Branch(name string) (*Work, error) { return t.branch(name, false) }

// Trial returns a branch that has a Result joined, to be tested and dropped.
func (t *Trunk) Trial(name string, from *Work, r Result) (*Work, error) {
	trial, err := t.branch(name, true)
	if err != nil {
		return nil, err
	}
	if trial.Joining, err = t.planJoin(trial, from, r); err == nil {
		err = trial.applyJoining(t.blobs())
	}
	if err != nil {
		return nil, errors.Join(err, trial.Drop())
	}
	return trial, nil
}

func (t *Trunk) branch(name string, trial bool) (*Work, error) {
	t.changing.RLock()
	defer t.changing.RUnlock()
	record := Record{Name: name, Named: true, Backend: t.Backend, Project: t.Project, Mode: t.Mode, Snapshot: true, Limit: t.Limit, Withheld: t.Withheld, Trial: trial, Counted: t.Counted, Plan: t.Name}
	for _, pair := range t.Pairs {
		record.Pairs = append(record.Pairs, pair.Branch())
	}
	w := New(t.machine, record)
	if err := w.claim(); err != nil {
		w.Close()
		return nil, err
	}
	if err := t.fill(w); err != nil {
		defer w.Close()
		return nil, errors.Join(err, w.folder.Remove(true))
	}
	return w, nil
}

func (t *Trunk) fill(w *Work) (err error) {
	for i, pair := range w.Pairs {
		err = cmp.Or(err, pair.ChooseNamespace(w.namespace(), w.Trial), pair.FillFrom(t.Pairs[i]))
	}
	if os.Link(t.path(manifestFile), w.path(manifestFile)) != nil {
		err = cmp.Or(err, disk.Clone(t.folder.Dir, w.folder.Dir, manifestFile))
	}
	if err = cmp.Or(err, w.createBlobs(), t.blobs().Share(w.blobs(), t.startBlobs), w.makeOverlays(t.start.Overlays), os.Mkdir(w.tree().Dir, 0o777)); err != nil {
		return err
	}
	for i := range w.overlays {
		if err := cmp.Or(os.Remove(filepath.Join(w.overlayDir(i), "upper")), disk.Clone(t.overlayDir(i), w.overlayDir(i), "upper")); err != nil {
			return err
		}
	}
	// The trunk has only the ignored files that were small enough to copy, so git need not be asked again.
	w.base, err = snapshot.Take(snapshot.Order{
		From: t.tree().Dir, To: w.tree().Dir, Blobs: t.blobs(), Borrowed: t.ids, Limit: w.Limit,
		Ignored:  func() (map[string]bool, error) { return map[string]bool{}, nil },
		Withheld: w.inProject(hostpath.Strings(w.Withheld)), Repositories: w.repositories(),
	})
	if err != nil {
		return err
	}
	w.base.Overlays = t.start.Overlays
	for i, file := range w.base.Files {
		w.base.Files[i].Ignored = t.isIgnored(file.Path) && !t.counted[file.Path]
	}
	return w.save()
}

func (w *Work) identity() string { return fmt.Sprintf("%s #%d", w.Name, w.Generation) }

// Joining is one change to a trunk, worked out in full before any of it is made.
type Joining struct {
	Branch       string            `json:"branch"`
	Files        []snapshot.Change `json:"files,omitempty"`
	Repositories []gitpair.Update  `json:"repositories,omitempty"`
}

// Join takes a branch's Result in, or changes nothing. If it fails for another reason than hint.Conflict, the trunk is of no more use until it is resumed.
func (t *Trunk) Join(from *Work, r Result) (err error) {
	if r.isEmpty() || t.Joined == from.identity() {
		return nil
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	if t.Joining, err = t.planJoin(t.Work, from, r); err != nil {
		return err
	}
	for _, step := range t.Joining.Files {
		if earlier, changed := t.net[step.Path]; changed {
			step.Before = earlier.Before
		}
		if t.net[step.Path] = step; !t.counted[step.Path] && (t.ids[string(step.Path)] == "" || t.isIgnored(step.Path)) {
			t.counted[step.Path], t.Counted = true, append(t.Counted, step.Path)
		}
	}
	if err := t.save(); err != nil {
		return err
	}
	return t.applyJoining(t.blobs())
}

func (t *Trunk) planJoin(into, from *Work, r Result) (*Joining, error) {
	joining := &Joining{Branch: from.identity()}
	for i, pair := range into.Pairs {
		update, err := pair.PlanJoin(from.Pairs[i].Base, r.Tips[i], "Merge "+from.Name)
		if conflicts := (gitpair.Conflicts{}); errors.As(err, &conflicts) {
			err = snapshot.Conflict(into.inProject(conflicts))
		} else if errors.Is(err, gitpair.ErrRewritten) {
			err = hint.WithReason(hint.Conflict, err)
		} else if slices.ContainsFunc(update.Index, func(c git.Change) bool {
			return c.New.ID != "" && hostpath.Within(string(c.Path), string(pair.Prefix)+TaskDir)
		}) {
			err = hint.Wrap(errors.New("it has committed "+TaskDir+", which is no part of the project"), "have it add files without --force")
		}
		if pair.Rest(); err != nil {
			return nil, err
		}
		joining.Repositories = append(joining.Repositories, update)
	}
	var err error
	if joining.Files, err = t.mergeTrees(into.tree().Dir, from.tree().Dir, r.Changes); err != nil {
		return nil, err
	}
	return joining, nil
}

// mergeTrees returns the steps that give the tree at into the changes of the one at from.
func (t *Trunk) mergeTrees(into, from string, changes []snapshot.Change) ([]snapshot.Change, error) {
	ours, err := snapshot.Open(into)
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	theirs, err := snapshot.Open(from)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	t.planning.Lock()
	defer t.planning.Unlock()
	steps, err := snapshot.Merger{Project: ours, Copy: theirs, Blobs: t.blobs(), Limit: t.Limit, Added: func() []string { return nil }}.Merge(changes)
	if taken := (*hint.Reasoned)(nil); errors.As(err, &taken) && taken.Reason == hint.PathExists {
		err = snapshot.Conflict(taken.Paths)
	}
	return steps, err
}

func applyTo(dir string, steps []snapshot.Change, blobs snapshot.Blobs) error {
	tree, err := snapshot.Open(dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	skipped, err := tree.Apply(steps, blobs)
	if err == nil && len(skipped) > 0 {
		err = snapshot.Conflict(skipped)
	}
	return err
}

func (w *Work) applyJoining(blobs snapshot.Blobs) error {
	if w.Joining == nil {
		return nil
	}
	err := applyTo(w.tree().Dir, w.Joining.Files, blobs)
	for i, update := range w.Joining.Repositories {
		err = cmp.Or(err, w.Pairs[i].Join(update))
		w.Pairs[i].Rest()
	}
	if err != nil {
		return errors.New("join " + w.Joining.Branch + ": " + err.Error()) // with no reason, since part of it may be done
	}
	w.Joined, w.Joining = w.Joining.Branch, nil
	return w.save()
}

// Leave removes a branch that has been joined. It returns what the user should be told.
func (t *Trunk) Leave(w *Work, r Result) (notices []string, err error) {
	t.changing.RLock()
	defer t.changing.RUnlock()
	if len(r.Nested) > 0 {
		return []string{"left out, with its history: " + hint.List(r.Nested) + "; for seven days, `hutch undo " + hint.ShellWord(w.Name) + "` brings its copy back"}, w.SetAside()
	}
	for i, pair := range w.Pairs {
		left, leaveErr := pair.Leave(t.Pairs[i])
		if err = cmp.Or(err, leaveErr); len(left) > 0 {
			notices = append(notices, "kept aside, not merged: "+hint.List(left))
		}
	}
	return notices, cmp.Or(err, w.Drop())
}

// Diff may be called while branches are made and joined.
func (t *Trunk) Diff() (Diff, error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	t.planning.Lock()
	defer t.planning.Unlock()
	return t.Work.Diff()
}

// Finish lets the trunk wait. A join that has failed half way is left to the next command.
func (t *Trunk) Finish() ([]string, error) {
	t.changing.Lock()
	defer t.changing.Unlock()
	if err := t.applyJoining(t.blobs()); err != nil {
		return nil, err
	}
	return t.Work.Finish()
}

// HandBack gives the files that have been joined to the copy that the trunk was forked from, whose sandbox must be frozen or stopped.
func (t *Trunk) HandBack(name string) error {
	source := t.machine.Store.WorkFolder(store.Active, name)
	if !source.Exists() {
		source = t.machine.Store.WorkFolder(store.Waiting, name)
	}
	tree := (&Work{folder: source}).path("tree")
	changes := slices.SortedFunc(maps.Values(t.net), func(a, b snapshot.Change) int { return cmp.Compare(a.Path, b.Path) })
	steps, err := t.mergeTrees(tree, t.tree().Dir, changes)
	if err != nil {
		return err
	}
	return applyTo(tree, steps, t.blobs())
}
