package work

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// FurnishInPlace gives a copy what a wall that can mount would put in it: its git directories, and the large ignored folders.
func (w *Work) FurnishInPlace(notify func(string)) error {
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
	if w.resumed {
		return nil
	}
	left, withheld := w.Limit, w.inProject(hostpath.Strings(w.Withheld))
	for _, name := range hostpath.Strings(w.overlays) {
		from, to := filepath.Join(string(w.Project), name), filepath.Join(tree.Name(), name)
		size, why := disk.Watcher{Own: []string{from}, Unlinked: func([]uint64) int64 { return 0 }}.Peek(), "it would take the copy over --copy-limit"
		if slices.ContainsFunc(withheld, func(hidden string) bool { return hostpath.Within(hidden, name) }) {
			why = "something in it is hidden"
		} else if size <= left {
			left -= size
			if err := cmp.Or(tree.Remove(name), disk.Clone(filepath.Dir(from), filepath.Dir(to), filepath.Base(name))); err != nil {
				return fmt.Errorf("copy %s: %w", from, err)
			}
			continue
		}
		notify(fmt.Sprintf("%s holds only read-only links to yours, since %s", name, why))
		entries, _ := os.ReadDir(from)
		for _, entry := range entries {
			_ = tree.Symlink(filepath.Join(from, entry.Name()), filepath.Join(name, entry.Name())) // or else it is installed again
		}
	}
	rehomeVirtualEnvironments(tree, string(w.Project))
	return nil
}

// rehomeVirtualEnvironments leads Python's scripts and editable installs to the copy. What fails still names the project.
func rehomeVirtualEnvironments(tree *os.Root, project string) {
	const maxScript = 256 << 10
	settings, _ := fs.Glob(tree.FS(), "*/pyvenv.cfg")
	for _, file := range settings {
		for _, pattern := range []string{"bin/*", "lib/*/site-packages/*.pth", "lib/*/site-packages/__editable__*.py"} {
			names, _ := fs.Glob(tree.FS(), path.Dir(file)+"/"+pattern)
			for _, name := range names {
				if info, err := tree.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxScript {
					continue
				}
				old, _ := tree.ReadFile(name)
				text := regexp.MustCompile(`(?m)`+regexp.QuoteMeta(project)+`(/|["']|$)`).ReplaceAll(old, []byte(strings.ReplaceAll(tree.Name(), "$", "$$")+"${1}"))
				if !bytes.Contains(old, []byte{0}) && !bytes.Equal(old, text) {
					_ = tree.WriteFile(name, text, 0)
				}
			}
		}
	}
}
