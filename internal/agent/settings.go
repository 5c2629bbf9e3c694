package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/secret"
)

const (
	maxFiles     = 5000
	maxFileSize  = 8 << 20
	maxTotalSize = 128 << 20
	maxDepth     = 16

	// claudeState mixes a few settings with the history of every project. It
	// changes at each run, so it is copied only once.
	claudeState = ".claude.json"
)

var claudeStateKeys = []string{"hasCompletedOnboarding", "theme", "editorMode", "mcpServers"}

// neverCopied are skipped wherever they lie, as is every .env*.
var neverCopied = []string{".git", ".npmrc", ".netrc", "auth.json", "oauth.json", "credentials.json", ".credentials.json", "token.json"}

// File is one of the user's files for an agent.
type File struct {
	// Path is relative to the private home.
	Path string
	// Stamp changes whenever the file should be copied again.
	Stamp      string
	Executable bool
	source     string
	isSetting  bool
}

// Files lists the user's settings, instructions and skills for this agent.
// skip is asked about each real path. The error says that the list was cut short.
func (p *Profile) Files(home string, paths hostpath.Resolver, skip func(string) bool) ([]File, error) {
	w := &walker{paths: paths, skip: skip}
	for _, folder := range p.Settings {
		source := filepath.Join(home, folder.Path)
		if moved := os.Getenv(folder.Variable); filepath.IsAbs(moved) {
			source = moved
		}
		for _, entry := range folder.Entries {
			if err := w.add(filepath.Join(source, entry), filepath.Join(folder.Path, entry), 0); err != nil {
				return w.files, err
			}
		}
	}
	return w.files, nil
}

type walker struct {
	paths hostpath.Resolver
	skip  func(string) bool
	files []File
	size  int64
	steps int
}

// add follows links, since settings often live in a repository of dotfiles.
func (w *walker) add(source, path string, depth int) error {
	if w.steps++; w.steps > maxFiles {
		return tooMuch(source)
	}
	name := filepath.Base(path)
	if depth > maxDepth || isNeverCopied(name) {
		return nil
	}
	resolved, err := w.paths.Resolve(source)
	if err != nil || w.skip(resolved.Path) || isNeverCopied(filepath.Base(resolved.Path)) {
		return nil
	}
	if resolved.Mode.IsDir() {
		entries, _ := os.ReadDir(resolved.Path)
		for _, entry := range entries {
			if err := w.add(filepath.Join(resolved.Path, entry.Name()), filepath.Join(path, entry.Name()), depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	info, err := os.Lstat(resolved.Path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	// One that is too large to be read takes no room from the others.
	if info.Size() <= maxFileSize {
		if w.size += info.Size(); w.size > maxTotalSize {
			return tooMuch(source)
		}
	}
	file := File{Path: filepath.ToSlash(path), Executable: info.Mode()&0o100 != 0, source: resolved.Path, isSetting: depth == 0, Stamp: stamp(name, info)}
	w.files = append(w.files, file)
	return nil
}

func tooMuch(first string) error {
	return fmt.Errorf("there are over %d files or %d MiB of them, and those from %s on are left out", maxFiles, maxTotalSize>>20, first)
}

func isNeverCopied(name string) bool {
	name = hostpath.Fold(name)
	return slices.Contains(neverCopied, name) || strings.HasPrefix(name, ".env")
}

func stamp(name string, info fs.FileInfo) string {
	if name == claudeState {
		return "once"
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano(), info.Mode())
}

// Read returns the file without its credentials. values are secrets that are
// known, and so can be found whatever they look like.
func (f File) Read(values []string) ([]byte, error) {
	data, err := hostpath.ReadFile(f.source, maxFileSize)
	if err != nil {
		return nil, err
	}
	isSecret := func(text string) bool {
		return secret.ContainsKey(text) || slices.ContainsFunc(values, func(v string) bool { return strings.Contains(text, v) })
	}
	switch extension := filepath.Ext(f.Path); {
	case f.isSetting && (extension == ".json" || extension == ".jsonc"):
		return cleanJSON(data, f.Path == claudeState, isSecret)
	case f.isSetting && extension == ".toml":
		return cleanTOML(data, isSecret)
	case isSecret(string(data)):
		return nil, errors.New("it seems to hold a key")
	}
	return data, nil
}
