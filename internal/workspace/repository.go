// Package workspace knows what in a project must be kept from a sandbox, and
// watches that it stays so. It never walks the project, and never writes in it
// except to undo a sandbox's tampering with .git.
package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
)

// Repository locates the git repository that a folder is in.
type Repository struct {
	// Top is the working tree's root, and GitDir the real folder behind its .git.
	Top, GitDir string
	// CommonDir holds the objects and refs. In a linked worktree it is not GitDir.
	CommonDir string
	// Vouched means that GitDir is known to belong to Top. A sandbox could
	// have written a .git that merely points at another of the user's repositories.
	Vouched bool
}

// FindRepository returns the repository around dir, or nil.
func FindRepository(dir string) *Repository {
	for top := dir; ; top = filepath.Dir(top) {
		if info, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return openRepository(top, info)
		}
		if top == "/" {
			return nil
		}
	}
}

func openRepository(top string, info fs.FileInfo) *Repository {
	dotGit := filepath.Join(top, ".git")
	repo := &Repository{Top: top, GitDir: dotGit}
	if info.Mode().IsRegular() {
		repo.GitDir = readPointer(dotGit, "gitdir: ")
	} else if !info.IsDir() {
		repo.GitDir, _ = filepath.EvalSymlinks(dotGit)
	}
	if repo.GitDir == "" {
		return repo
	}
	if repo.CommonDir = readPointer(filepath.Join(repo.GitDir, "commondir"), ""); repo.CommonDir == "" {
		repo.CommonDir = repo.GitDir
	}
	if hostpath.Within(repo.GitDir, top) {
		repo.Vouched = hostpath.Within(repo.CommonDir, top)
		return repo
	}
	// A linked worktree's git directory points back at it.
	repo.Vouched = readPointer(filepath.Join(repo.GitDir, "gitdir"), "") == dotGit &&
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
	resolved, _ := filepath.EvalSymlinks(target)
	return resolved
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
