package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// maxRenameCandidates bounds the search for where the user has moved a file.
const maxRenameCandidates = 1000

// Merger joins a copy's changes with what the user has done meanwhile.
type Merger struct {
	Project, Copy Folder
	Blobs         Blobs
	Limit         int64
	// Added lists the files that the user has made since the copy.
	Added func() []string
}

// Merge returns the changes that make the project hold both, with each blob kept. It changes nothing.
func (m Merger) Merge(theirs []Change) ([]Change, error) {
	var ours, steps []Change
	var taken []string
	contested, vanished := false, false
	for _, c := range theirs {
		name := string(c.Path)
		now, err := m.Project.State(name, m.Limit)
		if err == nil {
			err = errors.Join(m.Blobs.Keep(m.Project, name, now.ID), m.Blobs.Keep(m.Copy, name, c.After.ID))
		}
		if err != nil {
			return nil, err
		}
		ours = append(ours, Change{c.Path, c.Before, now})
		switch {
		case now.Entry() == c.After.Entry():
		case now.Entry() == c.Before.Entry() && now.ID == "":
			steps = append(steps, Change{c.Path, now, c.After})
		case now.Entry() == c.Before.Entry():
			steps = append(steps, Change{c.Path, now, now.become(c.After.Entry())})
		case c.Before.ID == "":
			taken = append(taken, name)
		default:
			contested, vanished = true, vanished || now.ID == ""
		}
	}
	var err error
	if vanished {
		ours, err = m.withAdded(ours)
	}
	if err == nil && contested {
		steps, err = m.threeWay(ours, theirs)
	}
	if err != nil {
		return nil, err
	}
	if taken = append(taken, m.Project.Blocked(steps)...); len(taken) > 0 {
		return nil, hint.Because(hint.PathExists, fmt.Errorf("something of yours is in the way of %s", hint.List(taken)),
			"nothing has changed; move yours aside, or use --to-branch", taken...)
	}
	return steps, nil
}

// withAdded lets git see a file that the user has renamed.
func (m Merger) withAdded(ours []Change) ([]Change, error) {
	added := m.Added()
	for _, name := range added[:min(len(added), maxRenameCandidates)] {
		now, err := m.Project.State(name, 1<<20)
		if err != nil || now.ID == "" || slices.ContainsFunc(ours, func(c Change) bool { return string(c.Path) == name }) {
			continue
		}
		if err := m.Blobs.Keep(m.Project, name, now.ID); err != nil {
			return nil, err
		}
		ours = append(ours, Change{Path: hostpath.Name(name), After: now})
	}
	return ours, nil
}

// threeWay has git merge trees that hold only the files concerned.
func (m Merger) threeWay(ours, theirs []Change) ([]Change, error) {
	g := m.Blobs.Git
	var base string
	var tips [2]string
	for i, changes := range [][]Change{ours, theirs} {
		trees, err := m.Blobs.Trees(changes)
		if err == nil && base == "" {
			base, err = g.Commit(trees[0], "base")
		}
		if err == nil {
			tips[i], err = g.Commit(trees[1], "side", base)
		}
		if err != nil {
			return nil, err
		}
	}
	// With most files left out, a folder could look renamed when it is not.
	tree, conflicts, err := g.With(git.Setting("merge.directoryRenames", "false")...).MergeCommits(tips[0], tips[1])
	if len(conflicts) > 0 {
		return nil, Conflict(conflicts)
	}
	if err != nil {
		return nil, err
	}
	merged, err := g.Diff(tips[0], tree)
	steps := make([]Change, len(merged))
	for i, c := range merged {
		now, stateErr := m.Project.State(string(c.Path), m.Limit)
		if now.Entry() != c.Old {
			return nil, Conflict([]string{string(c.Path)})
		}
		steps[i], err = Change{c.Path, now, now.become(c.New)}, errors.Join(err, stateErr, m.Blobs.Own(c.New.ID))
	}
	return steps, err
}

// Conflict is the error for files that both sides have changed in ways that do not fit.
func Conflict(paths []string) error {
	return hint.Because(hint.Conflict, fmt.Errorf("conflict in %s", hint.List(paths)),
		"nothing has changed; use --to-branch and resolve it with git, or set your own edits aside", paths...)
}

// Blocked lists the files that steps would write through a link or a file, or over a folder that stays.
func (f Folder) Blocked(steps []Change) []string {
	removed := map[string]bool{}
	for _, step := range steps {
		removed[string(step.Path)] = step.After.ID == ""
	}
	var blocked []string
	// Two spellings would be written to one file.
	written := map[string]string{}
	for _, step := range steps {
		name, inTheWay := string(step.Path), false
		if step.After.ID == "" {
			continue
		}
		if other := written[hostpath.Fold(name)]; other != "" && other != name || !hostpath.Plain(name) {
			inTheWay = true
		}
		written[hostpath.Fold(name)] = name
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			info, err := f.stat(dir)
			inTheWay = inTheWay || err != nil || info.exists && info.kind != fs.ModeDir && !removed[dir]
		}
		if info, _ := f.stat(name); info.kind == fs.ModeDir {
			f.walk(name, func(inside string) { inTheWay = inTheWay || !removed[inside] })
		}
		if inTheWay {
			blocked = append(blocked, name)
		}
	}
	return blocked
}
