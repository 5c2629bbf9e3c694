package gitpair

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// mergeFiles say that a merge, a cherry-pick or a revert awaits its commit.
var mergeFiles = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_MSG", "MERGE_MODE"}

// junk is ignored in a folder that is in no repository.
const junk = "node_modules/\n.venv/\n__pycache__/\n"

// MakeMountPoints makes what Mounts names, so that a wall can be built while Fill runs.
func (p *Pair) MakeMountPoints() error {
	if !p.IsRepository() {
		return nil
	}
	err := os.Mkdir(p.dir, 0o755)
	if err == nil && p.Pointer {
		err = os.WriteFile(p.path("pointer"), []byte("gitdir: "+p.inside+"\n"), 0o644)
	}
	return err
}

// Fill makes the private directory a twin of the user's, without running git
// unless it must. withheld are the paths, relative to Top, that read as empty inside.
func (p *Pair) Fill(withheld []string, isCopy bool) error {
	if !p.IsRepository() {
		p.Excludes = p.Settings.Ignore + "\n" + junk
		return nil
	}
	defer p.Rest()
	p.Withheld = hostpath.Names(withheld)
	gitDir, err := os.OpenRoot(string(p.GitDir))
	if err != nil {
		return err
	}
	defer gitDir.Close()
	names := namesIn(gitDir)
	if p.Start, err = p.hostRefs(); err != nil {
		return err
	}
	maps.DeleteFunc(p.Start, func(name, _ string) bool { return !shared(name) })
	if err := p.copyIndex(gitDir); err != nil {
		return fmt.Errorf("copy the index: %w", err)
	}
	if isCopy {
		// Times carry over to a copy, but inodes do not.
		p.Settings.Carried = append(slices.Clip(p.Settings.Carried), Setting{"core.checkstat", "minimal"}, Setting{"core.trustctime", "false"})
	}
	exclude, _ := p.readHost(p.CommonDir, "info/exclude")
	p.Excludes = p.Settings.Ignore + "\n" + string(exclude) + "\n"
	for _, path := range withheld {
		p.Excludes += "/" + escapePattern(path) + "\n"
	}
	if p.Settings.Reftable {
		// Listing the refs took a Room, which was furnished before there was an index for it.
		if p.Rest(); os.RemoveAll(p.path("plain")) != nil {
			return fmt.Errorf("cannot clear %s", p.path("plain"))
		}
	}
	if err := p.writeFiles(gitDir, names); err != nil {
		return err
	}
	if err := p.fitIndex(withheld, names); err != nil {
		return err
	}
	p.ownStamp, p.seenConfig = p.stampOwn(), string(p.config())
	return nil
}

// shared reports whether a ref is carried between the two sides. The user's stash stays theirs.
func shared(name string) bool {
	return name != "refs/stash" && !hostpath.WithinAny(name, []string{"refs/bisect", "refs/rewritten", "refs/worktree", "refs/prefetch", "refs/original"})
}

func namesIn(root *os.Root) []string {
	dir, err := root.Open(".")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(4096)
	return names
}

func (p *Pair) writeFiles(gitDir *os.Root, names []string) error {
	var alternates string
	for i, dir := range hostpath.Strings(p.Objects) {
		if !p.InPlace {
			dir = p.borrowedInside(i)
		}
		alternates += dir + "\n"
	}
	files := map[string][]byte{
		"config": p.config(), "packed-refs": p.Start.Packed(), "objects/info/alternates": []byte(alternates),
		"HEAD": []byte(cmp.Or(p.Start["HEAD"], git.Symbolic+"refs/heads/main") + "\n"),
	}
	// Most hold only git's own comments, and each file counts in a start.
	if slices.ContainsFunc(strings.Split(p.Excludes, "\n"), func(line string) bool { return line != "" && line[0] != '#' }) {
		files["info/exclude"] = []byte(p.Excludes)
	}
	for name, value := range p.Start {
		if name != "HEAD" && strings.HasPrefix(value, git.Symbolic) {
			files[name] = []byte(value + "\n")
		}
	}
	for _, name := range []string{"shallow", "info/attributes"} {
		files[name], _ = p.readHost(p.CommonDir, name)
	}
	for _, name := range names {
		if slices.Contains(mergeFiles, name) || strings.HasPrefix(name, "sharedindex.") {
			files[name], _ = git.ReadFile(gitDir, name, 1<<30)
			p.Merging = p.Merging || slices.Contains(mergeFiles[:3], name)
		}
	}
	if p.Prefix != "" {
		files["info/sparse-checkout"] = []byte("/" + escapePattern(string(p.Prefix)) + "\n")
	} else if p.Settings.Get("core.sparsecheckout") != "" {
		files["info/sparse-checkout"], _ = git.ReadFile(gitDir, "info/sparse-checkout", 16<<20)
	}
	made := map[string]bool{".": true}
	for _, name := range append(slices.Sorted(maps.Keys(files)), "refs/") {
		if len(files[name]) == 0 && name != "refs/" {
			continue
		}
		for i, c := range name {
			if c == '/' && !made[name[:i]] {
				if made[name[:i]] = true; os.Mkdir(filepath.Join(p.dir, name[:i]), 0o755) != nil {
					return fmt.Errorf("cannot make %s in %s", name[:i], p.dir)
				}
			}
		}
		if name == "refs/" {
			break
		}
		if err := os.WriteFile(filepath.Join(p.dir, name), files[name], 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (p *Pair) config() []byte {
	settings := []Setting{{"core.repositoryformatversion", "0"}, {"core.bare", "false"}, {"core.logallrefupdates", "true"}}
	if p.IDSize == sha256.Size {
		settings[0].Value = "1"
		settings = append(settings, Setting{"extensions.objectformat", "sha256"})
	}
	// Packing would only cost time: the directory does not last.
	settings = append(append(settings, p.Settings.Carried...), Setting{"gc.auto", "0"}, Setting{"maintenance.auto", "false"})
	if p.Prefix != "" {
		settings = append(settings, Setting{"core.sparsecheckout", "true"}, Setting{"core.sparsecheckoutcone", "false"},
			Setting{"sparse.expectfilesoutsideofpatterns", "true"})
	}
	if p.Settings.LFS {
		settings = append(settings, Setting{"filter.lfs.process", "git-lfs filter-process"}, Setting{"filter.lfs.required", "true"},
			Setting{"filter.lfs.clean", "git-lfs clean -- %f"}, Setting{"filter.lfs.smudge", "git-lfs smudge -- %f"})
	}
	return configText(settings)
}

// copyIndex gives the sandbox a copy, since through a hard link it could write
// the user's. A second one, out of its reach, remembers the start.
func (p *Pair) copyIndex(gitDir *os.Root) error {
	index, info, err := git.Open(gitDir, "index")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer index.Close()
	p.HostIndex.Stamp = stampOf(info)
	if err := copyFile(index, info, filepath.Join(p.dir, "index")); err != nil {
		return err
	}
	// Git replaces its index by rename, so a link keeps this version.
	if os.Link(filepath.Join(string(p.GitDir), "index"), p.path("index")) == nil {
		if linked, _ := os.Lstat(p.path("index")); os.SameFile(linked, info) {
			return nil
		}
		os.Remove(p.path("index"))
	}
	return copyFile(index, info, p.path("index"))
}

// copyFile keeps the time, by which git knows which entries to doubt.
func copyFile(from *os.File, info fs.FileInfo, path string) error {
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if _, err = from.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(to, from) // a reflink, where the file system has them
	}
	return errors.Join(err, to.Close(), os.Chtimes(path, time.Time{}, info.ModTime()))
}

// fitIndex marks the tracked files that the sandbox cannot see, so that
// `git add -A` records no change to them. It also makes a split index whole.
func (p *Pair) fitIndex(withheld, names []string) error {
	path := filepath.Join(p.dir, "index")
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "sharedindex.") }) {
		if _, err := p.own().Text("update-index", "--no-split-index"); err != nil {
			return err
		}
		whole, err := hostpath.ReadFile(path, 1<<30)
		if err := errors.Join(err, hostpath.WriteFile(p.path("index"), whole), os.RemoveAll(p.path("plain"))); err != nil {
			return err
		}
		p.Rest()
	}
	if p.Prefix != "" || len(withheld) > 0 {
		if err := git.SkipWorktree(path, p.IDSize, func(entry []byte) bool {
			return !strings.HasPrefix(string(entry), string(p.Prefix)) || hostpath.WithinAny(string(entry), withheld)
		}); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if info, err := os.Stat(path); err == nil {
		p.OwnIndex.Stamp = stampOf(info)
	}
	return nil
}

func escapePattern(path string) string {
	var out strings.Builder
	for _, c := range []byte(path) {
		switch {
		case c == '\n' || c == '\r' || c >= utf8.RuneSelf && !utf8.ValidString(path):
			c = '?'
		case strings.IndexByte(`\*?[ `, c) >= 0:
			out.WriteByte('\\')
		}
		out.WriteByte(c)
	}
	return out.String()
}
