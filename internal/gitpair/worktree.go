package gitpair

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// Tree says where a project's files are: Dir holds what belongs at Project.
type Tree struct{ Project, Dir string }

// RuleFiles returns the files above a workspace that say how git treats the files in it.
func (p *Pair) RuleFiles() []string {
	var files []string
	for dir := string(p.Prefix); dir != ""; {
		dir, _ = filepath.Split(strings.TrimSuffix(dir, "/"))
		for _, name := range []string{".gitignore", ".gitattributes"} {
			path := filepath.Join(string(p.Top), dir, name)
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				files = append(files, path)
			}
		}
	}
	return files
}

// in is git with hutch's settings and the sandbox's index, in a tree that it can only read.
func (p *Pair) in(tree Tree) git.Git {
	runner := p.room("tree "+tree.Dir, func() ([]backend.Mount, error) {
		mounts, err := p.ownMounts()
		mounts = append(mounts, backend.Mount{Kind: backend.Shared, Source: tree.Dir, Target: tree.Project})
		for _, path := range p.RuleFiles() {
			mounts = append(mounts, backend.Mount{Kind: backend.Shared, Source: path, Target: path})
		}
		return mounts, err
	})
	g := git.Git{Runner: runner, Dir: string(p.Top), Env: p.identity()}.With("GIT_WORK_TREE="+string(p.Top), "GIT_INDEX_FILE="+p.inside+"/index")
	return p.withOwnObjects(g).With(git.Setting("lfs.storage", p.inside+"/lfs")...)
}

// list returns absolute paths, and folders with a final slash.
func (p *Pair) list(tree Tree, options ...string) ([]string, error) {
	args := slices.Concat([]string{"ls-files", "-z", "--exclude-standard"}, options, []string{"--", ":(literal)./" + string(p.Prefix)})
	out, err := p.in(tree).Feed("", args...)
	return p.absolute(git.Fields(out)), err
}

// top is Top with a final separator.
func (p *Pair) top() string { return string(p.Top) + string(filepath.Separator) }

// forGit is the reverse of absolute.
func (p *Pair) forGit(path string) string { return filepath.ToSlash(strings.TrimPrefix(path, p.top())) }

func (p *Pair) absolute(paths []string) []string {
	for i, path := range paths {
		name, isFolder := strings.CutSuffix(path, "/")
		if paths[i] = p.top() + filepath.FromSlash(name); isFolder {
			paths[i] += "/"
		}
	}
	return paths
}

// Listed returns the files that git tracks or would offer to. A folder among them is a nested repository.
func (p *Pair) Listed(tree Tree) ([]string, error) {
	if !p.IsRepository() || p.checkOwnIndex() == nil {
		if paths, err := p.list(tree, "--cached", "--others"); !git.Exited(err) {
			return paths, err
		}
	}
	// The sandbox has broken its index. The first one still says what was tracked.
	out, err := p.in(tree).With("GIT_INDEX_FILE="+plainInside+"/start-index").Feed("", "ls-files", "-z", "--exclude-standard", "--cached", "--others")
	return p.absolute(git.Fields(out)), err
}

// Ignored returns the ignored files, and the folders that are ignored whole.
func (p *Pair) Ignored(tree Tree) ([]string, error) {
	paths, err := p.list(tree, "--others", "--ignored", "--directory")
	// Git also lists a folder that merely holds nothing else yet.
	var folders strings.Builder
	files := slices.DeleteFunc(paths, func(path string) bool {
		if strings.HasSuffix(path, "/") {
			folders.WriteString("./" + p.forGit(strings.TrimSuffix(path, "/")) + "\x00")
		}
		return strings.HasSuffix(path, "/")
	})
	if err != nil || folders.Len() == 0 {
		return files, err
	}
	out, err := p.in(tree).Feed(folders.String(), "check-ignore", "--no-index", "-z", "--stdin")
	for _, path := range git.Fields(out) {
		files = append(files, filepath.Join(string(p.Top), path)+"/")
	}
	if git.Exited(err) {
		err = nil // none is
	}
	return files, err
}

// Staged returns each file in the index at the start, by absolute path.
func (p *Pair) Staged() map[string]git.Entry {
	ids := map[string]git.Entry{}
	index, _ := hostpath.ReadFile(p.path("index"), 1<<30)
	empty, top := p.emptyBlob(), p.top()
	_ = git.ScanIndex(index, p.IDSize, func(entry git.IndexEntry) {
		// An empty file's id may only mark an intent to add, with no object behind it.
		if id := hex.EncodeToString(entry.ID); entry.Stage == 0 && id != empty {
			ids[top+filepath.FromSlash(string(entry.Path))] = git.Entry{Mode: strconv.FormatUint(uint64(entry.Mode), 8), ID: id}
		}
	})
	return ids
}

// PinStaged is Pin, and also pins the files that Staged lists.
func (p *Pair) PinStaged() error {
	if !p.IsRepository() {
		return nil
	}
	if _, err := p.startTree(); err != nil {
		return err
	}
	return p.Pin()
}

// Blob returns up to the first MiB of an object in the user's repository.
func (p *Pair) Blob(id string) []byte {
	out := &git.Bounded{Limit: 1 << 20}
	_ = p.hostObjects().Stream(nil, out, "cat-file", "blob", id)
	return []byte(out.String())
}
