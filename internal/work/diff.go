package work

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/snapshot"
)

// Diff is all that a sandbox has done. Package hutch documents the fields.
type Diff struct {
	Project hostpath.Name
	Files   []FileChange
	Commits []Commit
	Flags   []review.Flag
	Notices []string
	// Patch is a Name only so that JSON keeps its bytes.
	Patch hostpath.Name
}

// FileChange is one file of a Diff.
type FileChange struct {
	Path    string `json:"path"`
	OldPath string `json:"old_path,omitempty"`
	Status  string `json:"status"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Binary  bool   `json:"binary"`
}

// Commit is one commit of a Diff.
type Commit struct {
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	ID         string `json:"id"`
	Subject    string `json:"subject"`
}

// inspection is what both a diff and a merge need to know.
type inspection struct {
	changes []snapshot.Change
	nested  []string
	lines   map[*gitpair.Pair][]gitpair.Line
	commits []Commit
	flags   []review.Flag
}

func (w *Work) inspect() (*inspection, error) {
	seen := &inspection{lines: map[*gitpair.Pair][]gitpair.Line{}}
	if w.Mode == policy.Copy {
		if err := cmp.Or(w.sync(true), w.inspectFiles(seen)); err != nil {
			return nil, err
		}
	}
	// A commit can hold what the files no longer do.
	checked := map[string]bool{}
	for _, c := range seen.changes {
		checked[string(c.Path)+c.After.Entry().Mode+c.After.ID] = true
	}
	err := w.each(func(pair *gitpair.Pair) (err error) {
		seen.lines[pair], err = pair.History()
		for _, line := range seen.lines[pair] {
			for _, commit := range line.Commits {
				if !strings.HasPrefix(line.Ref, "refs/stash/") && !slices.ContainsFunc(seen.commits, func(c Commit) bool { return c.ID == commit.ID }) {
					seen.commits = append(seen.commits, Commit{w.relative(string(pair.Top)), line.Ref, commit.ID, commit.Subject})
				}
			}
			for _, c := range line.Made {
				name := w.relative(filepath.Join(string(pair.Top), string(c.Path)))
				if key := name + c.New.Mode + c.New.ID; !checked[key] {
					checked[key] = true
					seen.flags = append(seen.flags, w.check(name, c, pair.Blob)...)
				}
			}
		}
		return cmp.Or(err, w.inspectIndex(pair, seen, checked))
	})
	slices.SortFunc(seen.flags, func(a, b review.Flag) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Kind, b.Kind)) })
	seen.flags = slices.CompactFunc(seen.flags, func(a, b review.Flag) bool { return a.Path == b.Path && a.Kind == b.Kind })
	return seen, err
}

// inspectIndex covers what is staged, and in neither a commit nor a file.
func (w *Work) inspectIndex(pair *gitpair.Pair, seen *inspection, checked map[string]bool) error {
	if w.Mode != policy.Copy {
		return nil
	}
	staged, err := pair.StagedChanges()
	for _, c := range staged {
		if name := w.relative(filepath.Join(string(pair.Top), string(c.Path))); !checked[name+c.New.Mode+c.New.ID] {
			seen.flags = append(seen.flags, w.check(name, c, pair.Blob)...)
		}
	}
	return err
}

func (w *Work) inspectFiles(seen *inspection) (err error) {
	if seen.changes, seen.nested, err = w.changes(); err != nil {
		return err
	}
	tree, err := snapshot.Open(w.tree().Dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	blobs := w.blobs()
	for _, c := range seen.changes {
		if err := blobs.Keep(tree, string(c.Path), c.After.ID); err != nil {
			return err
		}
		seen.flags = append(seen.flags, w.check(string(c.Path), git.Change{Old: c.Before.Entry(), New: c.After.Entry()}, blobs.Head)...)
	}
	for _, name := range seen.nested {
		seen.flags = append(seen.flags, review.NestedRepository(name))
	}
	return nil
}

func (w *Work) check(name string, c git.Change, read func(id string) []byte) []review.Flag {
	content := func(id string) func() []byte {
		return func() []byte {
			if id == "" {
				return nil
			}
			return read(id)
		}
	}
	change := review.Change{Path: name, OldMode: c.Old.Mode, NewMode: c.New.Mode, Old: content(c.Old.ID), New: content(c.New.ID)}
	path := filepath.Join(string(w.Project), name)
	change.GitReads = slices.ContainsFunc(w.Pairs, func(pair *gitpair.Pair) bool {
		return slices.ContainsFunc(hostpath.Strings(pair.Settings.Files), func(file string) bool {
			// A link can stand in for a folder on the way.
			return hostpath.Within(file, string(w.Project)) && (hostpath.Within(path, file) || hostpath.Within(file, path))
		})
	})
	return review.Check(change, string(w.Project))
}

// Diff compares the work with the project as it was at the start.
func (w *Work) Diff() (Diff, error) {
	w.busy.Lock()
	defer w.busy.Unlock()
	seen, err := w.inspect()
	if err != nil {
		return Diff{}, err
	}
	d := Diff{Project: w.Project, Commits: seen.commits, Flags: seen.flags, Notices: w.report(func(*gitpair.Pair) map[string]gitpair.Outcome { return nil })}
	shown := map[string]string{}
	if len(seen.changes) > 0 {
		var patch string
		if d.Files, patch, err = w.describe(seen.changes); err != nil {
			return Diff{}, err
		}
		d.Patch = hostpath.Name(patch)
	}
	for _, c := range seen.changes {
		shown[string(c.Path)] = "=" + c.After.ID
	}
	err = w.each(func(pair *gitpair.Pair) error {
		for _, line := range seen.lines[pair] {
			// A branch that is not checked out, or a commit that the files have since left behind.
			rest := slices.DeleteFunc(line.Net, func(c git.Change) bool {
				return shown[w.relative(filepath.Join(string(pair.Top), string(c.Path)))] == "="+c.New.ID
			})
			if len(rest) == 0 {
				continue
			}
			patch, err := pair.Patch(rest)
			if err != nil {
				return err
			}
			d.Patch += hostpath.Name("\n# As committed on " + filepath.ToSlash(filepath.Join(w.relative(string(pair.Top)), line.Ref)) + ", where that differs from the files:\n" + patch)
		}
		return nil
	})
	return d, err
}

func (w *Work) describe(changes []snapshot.Change) ([]FileChange, string, error) {
	blobs := w.blobs()
	trees, err := blobs.Trees(changes)
	if err != nil {
		return nil, "", err
	}
	counts, err := blobs.Git.Feed("", "diff-tree", "-r", "-M", "-z", "--numstat", trees[0], trees[1])
	if err != nil {
		return nil, "", err
	}
	statuses := map[string]string{}
	for _, c := range changes {
		statuses[string(c.Path)] = map[[2]bool]string{{true, true}: "modified", {true, false}: "deleted", {false, true}: "added"}[[2]bool{c.Before.ID != "", c.After.ID != ""}]
	}
	var files []FileChange
	for fields := git.Fields(counts); len(fields) > 0; fields = fields[1:] {
		// Lines added, lines removed, and the path; or no path, and then the old and the new one.
		words := strings.SplitN(fields[0], "\t", 3)
		file := FileChange{Path: words[2], Status: statuses[words[2]], Binary: words[0] == "-"}
		if file.Path == "" {
			file.OldPath, file.Path, file.Status, fields = fields[1], fields[2], "renamed", fields[2:]
		}
		file.Added, _ = strconv.Atoi(words[0])
		file.Removed, _ = strconv.Atoi(words[1])
		files = append(files, file)
	}
	patch, err := blobs.Git.Patch(trees)
	return files, patch, err
}
