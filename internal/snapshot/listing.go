package snapshot

import (
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/hutch/hutch/internal/hostpath"
)

// Listing tells, without reading them, which files of a folder change.
type Listing map[string]listed

type listed struct {
	mode        fs.FileMode
	size, mtime int64
}

// List leaves out every .git, and what cannot be read.
func List(dir string) Listing {
	files := Listing{}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return files
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && hostpath.Same(entry.Name(), ".git") && entry.IsDir() {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				files[path] = listed{info.Mode(), info.Size(), info.ModTime().UnixNano()}
			}
		}
		return nil
	})
	return files
}

// Difference is a file that was "added", "modified" or "deleted".
type Difference struct {
	Path   string `json:"path"`
	Status string `json:"status"`
}

// Since lists, in order, how l differs from an earlier one.
func (l Listing) Since(before Listing) []Difference {
	all, differences := maps.Clone(l), []Difference{}
	maps.Copy(all, before)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		old, had := before[path]
		switch now, has := l[path]; {
		case !had:
			differences = append(differences, Difference{path, "added"})
		case !has:
			differences = append(differences, Difference{path, "deleted"})
		case now != old:
			differences = append(differences, Difference{path, "modified"})
		}
	}
	return differences
}
