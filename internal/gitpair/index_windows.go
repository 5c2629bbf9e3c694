package gitpair

import (
	"io/fs"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// identity is when the file was made, since an fs.FileInfo keeps its id to itself here.
func identity(info fs.FileInfo) uint64 {
	return uint64(info.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds())
}

// copyInRoom goes through git, since there is no cp.
func copyInRoom(g git.Git, index, to string) error {
	from, into := g.With("GIT_INDEX_FILE="+index), g.With("GIT_INDEX_FILE="+to)
	entries, err := from.Feed("", "ls-files", "--stage", "-z")
	if err != nil {
		return err
	}
	if _, err = into.Feed(entries, "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	// An intent to add has just become an empty file. Against an empty tree it shows as the difference.
	empty, err := g.Text("hash-object", "-t", "tree", "--stdin")
	if err != nil {
		return err
	}
	names, err := from.Feed("", "diff-index", "--cached", "--ita-invisible-in-index", "--ignore-submodules=none", "--name-only", "-z", empty)
	if err != nil {
		return err
	}
	staged := map[string]bool{}
	for _, path := range git.Fields(names) {
		staged[path] = true
	}
	var intents []git.Change
	for _, entry := range git.Fields(entries) {
		if _, path, _ := strings.Cut(entry, "\t"); !staged[path] {
			intents = append(intents, git.Change{Path: hostpath.Name(path), Old: git.Entry{ID: empty}})
		}
	}
	return into.Stage(intents)
}
