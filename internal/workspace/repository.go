// Package workspace knows what in a project must be kept from a sandbox, and
// watches that it stays so. It never walks the project, and never writes in it
// except to undo a sandbox's tampering with .git.
package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// Repository locates the git repository that a folder is in.
type Repository struct {
	// Top is the working tree's root, and GitDir the real folder behind its .git.
	Top, GitDir string
	// CommonDir holds the objects and refs. In a linked worktree it is not GitDir.
	CommonDir string
	// Pointer means that .git is a file or a link.
	Pointer bool
	// Vouched means that GitDir and CommonDir are known to belong to Top. A sandbox could
	// have written a .git that merely points at another of the user's repositories.
	Vouched bool
	// Absent lists the folders of submodules that are not checked out.
	Absent []string

	index summary
}

// Bounds on the search for repositories, which is not a walk of the project.
const (
	maxFoldersSearched     = 300
	depthWithoutRepository = 3
)

// FindRepositories returns the repository that root is in, if that is not at or
// above home, and those in root: submodules, and clones near the top. Parents come first.
func FindRepositories(root, home, cacheDir string) []*Repository {
	f := &finder{root: root, cacheDir: cacheDir}
	depth := depthWithoutRepository
	for top := root; !hostpath.Within(home, top); top = filepath.Dir(top) {
		if f.add(top, nil) {
			depth = 1
			break
		}
		if top == filepath.Dir(top) { // another drive than the home's
			break
		}
	}
	budget := maxFoldersSearched
	for level := []string{root}; depth > 0; depth-- {
		var next []string
		for _, dir := range level {
			for _, name := range foldersIn(dir) {
				if budget--; budget < 0 {
					return f.found
				}
				if path := filepath.Join(dir, name); !hostpath.Same(name, ".git") && name != "node_modules" && !f.add(path, nil) {
					next = append(next, path)
				}
			}
		}
		level = next
	}
	return f.found
}

type finder struct {
	root, cacheDir string
	found          []*Repository
}

// add reports whether top has a .git.
func (f *finder) add(top string, parent *Repository) bool {
	if slices.ContainsFunc(f.found, func(r *Repository) bool { return hostpath.Same(r.Top, top) }) {
		return true
	}
	info, err := os.Lstat(filepath.Join(top, ".git"))
	if err != nil {
		return false
	}
	repo := openRepository(top, info)
	if parent != nil && parent.Vouched && hostpath.Within(repo.CommonDir, parent.CommonDir) && hostpath.Within(repo.GitDir, parent.CommonDir) {
		repo.Vouched = true
	}
	repo.index = summarise(repo, f.cacheDir)
	f.found = append(f.found, repo)
	for _, dir := range repo.index.Submodules {
		// Git does not follow a link to a submodule either.
		resolved, err := hostpath.Real(dir)
		if dir != top && hostpath.Within(dir, top) && hostpath.Within(dir, f.root) && (err != nil || hostpath.Same(resolved, dir) && !f.add(dir, repo)) {
			repo.Absent = append(repo.Absent, dir)
		}
	}
	return true
}

// foldersIn looks at no more than the first few thousand entries.
func foldersIn(dir string) []string {
	file, err := os.OpenFile(dir, os.O_RDONLY|hostpath.OpenFolder, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(4096)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names
}

func openRepository(top string, info fs.FileInfo) *Repository {
	dotGit := filepath.Join(top, ".git")
	repo := &Repository{Top: top, GitDir: dotGit, Pointer: !info.IsDir()}
	if info.Mode().IsRegular() {
		repo.GitDir = readPointer(dotGit, "gitdir: ")
	} else if !info.IsDir() {
		repo.GitDir, _ = hostpath.Real(dotGit)
	}
	if repo.GitDir == "" {
		return repo
	}
	if repo.CommonDir = readPointer(filepath.Join(repo.GitDir, "commondir"), ""); repo.CommonDir == "" {
		repo.CommonDir = repo.GitDir
	}
	if repo.GitDir == dotGit {
		repo.Vouched = repo.CommonDir == dotGit
		return repo
	}
	// A linked worktree's git directory points back at it.
	repo.Vouched = hostpath.Same(readPointer(filepath.Join(repo.GitDir, "gitdir"), ""), dotGit) &&
		filepath.Dir(repo.GitDir) == filepath.Join(repo.CommonDir, "worktrees") && exists(filepath.Join(repo.CommonDir, "objects"))
	return repo
}

// readPointer returns the real path that one of git's one-line files names, or "".
func readPointer(file, prefix string) string {
	data, _ := hostpath.ReadFile(file, 8<<10)
	target, found := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !found || target == "" {
		return ""
	}
	if !filepath.IsAbs(target) {
		target = filepath.Dir(file) + "/" + target
	}
	resolved, _ := hostpath.Real(target)
	return resolved
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
