package snapshot

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// Change is one file that differs.
type Change struct {
	Path   hostpath.Name `json:"path"`
	Before State         `json:"before"`
	After  State         `json:"after"`
}

// Changes compares a tree with its manifest. listed are the files that git
// would have in it now, and folders with a final slash, which are nested
// repositories. skip holds paths that never count.
func (m Manifest) Changes(tree Folder, listed, skip []string, limit int64) ([]Change, error) {
	before, counted := map[string]File{}, map[string]bool{}
	spelled := map[string]string{}
	for _, file := range m.Files {
		if hostpath.FoldsCase {
			spelled[hostpath.Fold(string(file.Path))] = string(file.Path)
		}
		if before[string(file.Path)] = file; !file.Ignored {
			counted[string(file.Path)] = true
		}
	}
	for _, name := range listed {
		if folder, isFolder := strings.CutSuffix(name, "/"); isFolder {
			tree.walk(folder, func(name string) { counted[name] = true })
		} else {
			counted[name] = true
		}
	}
	skipped := map[string]bool{}
	for _, name := range slices.Concat(skip, hostpath.Strings(m.Overlays), hostpath.Strings(m.Unrecorded)) {
		skipped[hostpath.Fold(name)] = true
	}
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(counted)) {
		if InGit(name) || path.Clean("/"+name) != "/"+name || under(hostpath.Fold(name), skipped) {
			continue
		}
		// Unix tools on Windows often leave a file called nul.
		if !hostpath.Plain(name) && hostpath.Same(path.Base(name), "nul") {
			continue
		}
		info, err := tree.stat(name)
		if err != nil {
			return nil, err
		}
		// A file whose name has only changed its case is still the one in the manifest.
		if twin := spelled[hostpath.Fold(name)]; twin != "" && before[name].ID == "" && counted[twin] && info.exists {
			if other, _ := tree.stat(twin); other.inode == info.inode {
				continue
			}
		}
		if old := before[name]; old.Stamp != 0 && old.Stamp == info.stamp() {
			continue
		}
		now, err := tree.State(name, limit)
		if err != nil {
			return nil, err
		}
		if now.Entry() != before[name].Entry() {
			changes = append(changes, Change{hostpath.Name(name), before[name].State, now})
		}
	}
	return changes, nil
}

func under(name string, set map[string]bool) bool {
	for ; name != "." && name != "/"; name = path.Dir(name) {
		if set[name] {
			return true
		}
	}
	return false
}

// walk visits every file under dir. A .git is visited, and not entered.
func (f Folder) walk(dir string, visit func(name string)) {
	entries, _ := f.list(dir)
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name()); entry.IsDir() && !InGit(entry.Name()) {
			f.walk(name, visit)
		} else {
			visit(name)
		}
	}
}

// Repositories returns each .git that is in the root, or in a folder on the way to one of paths.
func (f Folder) Repositories(paths []string) []string {
	var found []string
	seen := map[string]bool{}
	for _, name := range append([]string{"./"}, paths...) {
		for dir := path.Dir(name); !seen[dir]; dir = path.Dir(dir) {
			seen[dir] = true
			if info, _ := f.stat(path.Join(dir, ".git")); info.exists {
				found = append(found, path.Join(dir, ".git"))
			}
		}
	}
	return found
}

// Reversed returns the changes that undo these.
func Reversed(changes []Change) []Change {
	back := make([]Change, len(changes))
	for i, c := range changes {
		back[i] = Change{c.Path, c.After, c.Before}
	}
	return back
}

// HasNewFiles reports whether a tree has a file that its manifest lacks, outside skip. Only then must git be asked what it lists.
func (m Manifest) HasNewFiles(tree Folder, skip []string) (found bool) {
	known := make(map[string]bool, len(m.Files))
	for _, name := range skip {
		known[name] = true
	}
	for _, file := range m.Files {
		known[string(file.Path)] = true
	}
	var look func(dir string)
	look = func(dir string) {
		entries, err := tree.list(dir)
		found = found || err != nil
		for _, entry := range entries {
			if name := path.Join(dir, entry.Name()); entry.IsDir() && !slices.Contains(skip, name) && !found {
				look(name)
			} else if !known[name] {
				found = true
			}
		}
	}
	look(".")
	return found
}
