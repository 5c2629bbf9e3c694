package gitpair

import (
	"maps"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
)

// Line is one ref that the sandbox has changed.
type Line struct {
	Ref string
	// Commits are those that the user does not have, oldest first.
	Commits []Commit
	// Made is what each commit changes, and Net what all do together from Fork to Tip.
	Made, Net []git.Change
	Fork, Tip string
}

// Commit is one commit's id and subject.
type Commit struct{ ID, Subject string }

// History describes the refs that are kept aside.
func (p *Pair) History() ([]Line, error) {
	var lines []Line
	for _, name := range slices.Sorted(maps.Keys(p.Kept)) {
		line := Line{Ref: name, Tip: p.Kept[name].Value}
		if line.Tip == "" {
			continue
		}
		revisions := append((&sides{Pair: p}).notBefore(), line.Tip)
		log, err := p.hostObjects().Feed(strings.Join(revisions, "\n")+"\n", "log", "--stdin", "--reverse", "--topo-order", "--format=%H %P%x00%s")
		if err != nil {
			return nil, err
		}
		for text := range strings.Lines(log) {
			ids, subject, _ := strings.Cut(strings.TrimSuffix(text, "\n"), "\x00")
			words := strings.Fields(ids)
			if len(line.Commits) == 0 && len(words) > 1 {
				line.Fork = words[1]
			}
			line.Commits = append(line.Commits, Commit{words[0], subject})
		}
		if len(line.Commits) > 0 {
			if line.Made, err = p.hostObjects().Introduced(revisions...); err != nil {
				return nil, err
			}
			if line.Net, err = p.hostObjects().Diff(line.Fork, line.Tip); err != nil {
				return nil, err
			}
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// Patch returns some of a Line's changes as a patch.
func (p *Pair) Patch(changes []git.Change) (string, error) {
	trees, err := p.hostObjects().SparseTrees("/tmp/sparse", changes)
	if err != nil {
		return "", err
	}
	return p.hostObjects().Patch(trees)
}

// StagedChanges returns how the sandbox's index differs from the start.
func (p *Pair) StagedChanges() ([]git.Change, error) {
	if !p.IsRepository() {
		return nil, nil
	}
	s, err := p.readSides()
	if err != nil {
		return nil, err
	}
	_, changes, err := s.ownChanges()
	return changes, err
}
