package work

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// FurnishInPlace gives a copy what a wall that can mount would put in it: its git directories, and the large ignored folders.
// Each of those holds a link to every entry of the user's, so that new packages can be added beside them.
func (w *Work) FurnishInPlace() error {
	tree, err := os.OpenRoot(w.path("tree"))
	if err != nil {
		return err
	}
	defer tree.Close()
	for _, pair := range w.Pairs {
		if !pair.IsRepository() {
			continue
		}
		if !pair.InPlace {
			return hint.Wrap(errors.New("this copy was made for a backend that can mount"), "go on with that backend, or first `hutch merge "+hint.ShellWord(w.Name)+"`")
		}
		top, _ := filepath.Rel(string(w.Project), string(pair.Top))
		// Relative, since a fork has another folder.
		pointer, _ := filepath.Rel(filepath.Join(tree.Name(), top), pair.PrivateDir())
		dotGit := filepath.Join(top, ".git")
		if tree.Remove(dotGit) == nil || !w.resumed {
			if err := tree.WriteFile(dotGit, []byte("gitdir: "+filepath.ToSlash(pointer)+"\n"), 0o644); err != nil {
				return err
			}
		}
	}
	for _, name := range hostpath.Strings(w.overlays) {
		entries, _ := os.ReadDir(filepath.Join(string(w.Project), name))
		for _, entry := range entries {
			if !w.resumed {
				_ = tree.Symlink(filepath.Join(string(w.Project), name, entry.Name()), filepath.Join(name, entry.Name())) // or else it is installed again
			}
		}
	}
	return nil
}
