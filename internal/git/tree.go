package git

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// The modes of tree entries, as git prints them.
const (
	ModeFile       = "100644"
	ModeExecutable = "100755"
	ModeLink       = "120000"
	ModeGitlink    = "160000"
)

// Entry is what a tree or an index has at a path. The zero value is nothing.
type Entry struct {
	Mode string `json:"mode,omitempty"`
	ID   string `json:"id,omitempty"`
}

// Change is one path that differs between two trees.
type Change struct {
	Path hostpath.Name `json:"path"`
	Old  Entry         `json:"old"`
	New  Entry         `json:"new"`
}

// Diff lists the paths that differ between two trees or commits. "" is the empty tree.
func (g Git) Diff(from, to string) ([]Change, error) {
	if from == to {
		return nil, nil
	}
	trees := []string{from, to}
	if i := slices.Index(trees, ""); i >= 0 {
		var err error
		if trees[i], err = g.Text("hash-object", "-t", "tree", "--stdin"); err != nil {
			return nil, err
		}
	}
	out, err := g.Feed("", "diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none", trees[0], trees[1])
	return parseRaw(out), err
}

// Introduced lists what each commit in a range changes. For a merge, that is
// what differs from every parent.
func (g Git) Introduced(revisions ...string) ([]Change, error) {
	commits, err := g.Feed(strings.Join(revisions, "\n")+"\n", "rev-list", "--stdin")
	if err != nil || commits == "" {
		return nil, err
	}
	out, err := g.Feed(commits, "diff-tree", "--stdin", "--root", "-r", "-c", "-z", "--raw", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
	return parseRaw(out), err
}

// parseRaw reads ":MODE... ID... STATUS", where the last of each is the new one, then the path.
func parseRaw(out string) []Change {
	var changes []Change
	for fields := Fields(out); len(fields) >= 2; fields = fields[2:] {
		words := strings.Fields(strings.TrimLeft(fields[0], ":"))
		sides := len(words) / 2
		entry := func(side int) Entry {
			if words[side] == "000000" {
				return Entry{}
			}
			return Entry{words[side], words[sides+side]}
		}
		changes = append(changes, Change{hostpath.Name(fields[1]), entry(0), entry(sides - 1)})
	}
	return changes
}

// Stage gives each path its New entry in the index, and touches no file.
func (g Git) Stage(changes []Change) error {
	if len(changes) == 0 {
		return nil
	}
	// Removals go first, since a file may be taking a folder's place.
	var removed, added strings.Builder
	for _, c := range changes {
		if c.New == (Entry{}) {
			fmt.Fprintf(&removed, "0 %s\t%s\x00", c.Old.ID, c.Path)
		} else {
			fmt.Fprintf(&added, "%s %s\t%s\x00", c.New.Mode, c.New.ID, c.Path)
		}
	}
	_, err := g.Feed(removed.String()+added.String(), "update-index", "-z", "--index-info")
	return err
}

// WriteTree writes the index as a tree. A partial clone lacks the blobs that it has not checked out.
func (g Git) WriteTree() (string, error) { return g.Text("write-tree", "--missing-ok") }

// MergeCommits returns the tree of their merge, or the paths that conflict.
func (g Git) MergeCommits(ours, theirs string) (tree string, conflicts []string, err error) {
	out, err := g.Feed("", "merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
	fields := Fields(out)
	if exit, exited := err.(*ExitError); exited && exit.Status == 1 && len(fields) > 0 { //nolint:errorlint // Feed does not wrap it
		for _, path := range fields[1:] {
			// Git moves a file that a folder displaces to PATH~COMMIT.
			conflicts = append(conflicts, strings.TrimSuffix(strings.TrimSuffix(path, "~"+ours), "~"+theirs))
		}
		if len(conflicts) == 0 {
			conflicts = []string{"a renamed folder"}
		}
		return "", conflicts, nil
	}
	if err != nil {
		return "", nil, err
	}
	return fields[0], nil, nil
}

// Commit makes a commit, and moves no ref. Empty parents are skipped.
func (g Git) Commit(tree, message string, parents ...string) (string, error) {
	args := []string{"commit-tree", tree}
	for _, parent := range parents {
		if parent != "" {
			args = append(args, "-p", parent)
		}
	}
	out, err := g.Feed(message+"\n", args...)
	return strings.TrimSpace(out), err
}

// Identity returns the environment in which git signs as this person.
func Identity(name, email string) []string {
	return []string{"GIT_AUTHOR_NAME=" + name, "GIT_AUTHOR_EMAIL=" + email, "GIT_COMMITTER_NAME=" + name, "GIT_COMMITTER_EMAIL=" + email}
}

// SparseTrees returns two trees that hold only the old and the new side of
// changes. scratch is a path for an index.
func (g Git) SparseTrees(scratch string, changes []Change) (trees [2]string, err error) {
	g = g.With("GIT_INDEX_FILE=" + scratch)
	for side := range trees {
		var entries []Change
		for _, c := range changes {
			if entry := [2]Entry{c.Old, c.New}[side]; entry != (Entry{}) {
				entries = append(entries, Change{Path: c.Path, New: entry})
			}
		}
		if _, err := g.Text("read-tree", "--empty"); err != nil {
			return trees, err
		}
		if err := g.Stage(entries); err != nil {
			return trees, err
		}
		if trees[side], err = g.Text("write-tree"); err != nil {
			return trees, err
		}
	}
	return trees, nil
}

// Patch returns the difference between two trees, for people.
func (g Git) Patch(trees [2]string) (string, error) {
	return g.Feed("", "diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv", trees[0], trees[1])
}
