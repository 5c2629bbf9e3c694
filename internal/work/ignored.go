package work

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/gitpair"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// ignoredChanges returns the ignored files and folders that a stopped sandbox has made or changed in its copy.
func (w *Work) ignoredChanges() ([]string, error) {
	m, err := w.manifest()
	taken, statErr := os.Stat(w.path(manifestFile))
	names, listErr := w.gather(w.tree(), (*gitpair.Pair).Ignored)
	if err := cmp.Or(err, statErr, listErr); err != nil {
		return nil, err
	}
	var changed []string
	for _, name := range names {
		name = path.Clean(name)
		dir := filepath.Join(w.tree().Dir, name)
		if i := slices.Index(m.Overlays, hostpath.Name(name)); i >= 0 {
			dir = filepath.Join(w.overlayDir(i), "upper")
		}
		_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil {
				if info, err := entry.Info(); err == nil && !info.ModTime().After(taken.ModTime()) {
					return nil
				}
			}
			changed = append(changed, name)
			return fs.SkipAll
		})
	}
	return changed, nil
}

// CarryIgnored follows the merge of a copy whose sandbox goes on in the project itself, where it could write
// anything. It copies over the ignored files and folders that the project lacks, and says what it has left.
func (w *Work) CarryIgnored() (notices []string) {
	changed, err := w.ignoredChanges()
	if err != nil {
		return []string{fmt.Sprintf("its ignored files stay in %s for seven days: %v", w.folder.Dir, err)}
	}
	withheld := w.inProject(hostpath.Strings(w.Withheld))
	left := slices.DeleteFunc(changed, func(name string) bool {
		from, to := filepath.Join(w.tree().Dir, filepath.Dir(name)), filepath.Join(string(w.Project), filepath.Dir(name))
		if _, err := os.Lstat(filepath.Join(string(w.Project), name)); !errors.Is(err, fs.ErrNotExist) || !hostpath.Plain(name) || hostpath.WithinAny(name, withheld) {
			return false
		}
		return crossesNoLink(from) && crossesNoLink(to) && disk.Clone(from, to, filepath.Base(name)) == nil
	})
	if len(left) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("its changes to these ignored paths are not carried over, and stay in %s for seven days: %s", w.folder.Dir, hint.List(left))}
}

func crossesNoLink(dir string) bool {
	resolved, _ := hostpath.Real(dir)
	return hostpath.Same(resolved, dir)
}
