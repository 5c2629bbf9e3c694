package snapshot

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// Touched returns the files and each .git that have changed since a time from Now.
// It looks at no more than budget entries: those in hidden folders first, where
// settings live, then the shallowest. It does not enter the folders named in skip.
func (f Folder) Touched(since int64, budget int, skip []string) (touched []Change) {
	for pending := []string{"."}; len(pending) > 0 && budget > 0; {
		dir := pending[0]
		pending = pending[1:]
		folder, err := f.folder(dir)
		if err != nil {
			continue
		}
		entries, _ := folder.entries(budget)
		budget -= len(entries) + folderCost
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			switch {
			case hostpath.Same(entry.Name(), ".git"):
				if slices.ContainsFunc([]string{"", "/config", "/hooks"}, func(part string) bool { return folder.changed(".git"+part, since).Mode != 0 }) {
					touched = append(touched, Change{Path: hostpath.Name(path.Join(dir, ".git"))})
				}
			case !entry.IsDir():
				if state := folder.changed(entry.Name(), since); state.Mode != 0 {
					touched = append(touched, Change{Path: hostpath.Name(name), After: state})
				}
			case slices.Contains(skip, entry.Name()):
			case strings.HasPrefix(name, "."):
				pending = slices.Insert(pending, 0, name)
			default:
				pending = append(pending, name)
			}
		}
		folder.Close()
	}
	return touched
}

// folderCost is what opening a folder takes, in entries.
const folderCost = 8

// changed returns a State with a made-up id, since nothing is read.
func (f Folder) changed(name string, since int64) State {
	info := f.glance(name)
	if !info.exists || info.changed < since {
		return State{}
	}
	if info.kind == os.ModeSymlink {
		return State{os.ModeSymlink, "unread"}
	}
	return State{info.perm | 0o400, "unread"}
}
