package workspace

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

const (
	envPrefix = ".env"
	maxIndex  = 1 << 30
	// An index over cacheAbove takes longer to scan than its summary does to read.
	cacheAbove = 128 << 10
)

func isManifest(name []byte) bool {
	switch string(name) {
	case "package.json", "deno.json", "go.mod", "Cargo.toml", "pyproject.toml", "setup.py", "requirements.txt", "Pipfile",
		"Gemfile", "composer.json", "pom.xml", "build.gradle", "build.gradle.kts", "mix.exs", "pubspec.yaml", "Package.swift":
		return true
	}
	return bytes.HasSuffix(name, []byte(".csproj"))
}

// History is what earlier runs in a project have settled.
type History struct {
	// Masked files stay masked.
	Masked []string
	// Tracked lists the .env* files that git tracked before any sandbox could
	// have had a say in it. Untouched means that this is still so.
	Tracked   []string
	Untouched bool
}

// Masks returns the real paths of the files under root that must read as empty:
// each untracked .env* in root or beside a tracked manifest, and those masked
// before. It also returns the next History.Tracked.
func Masks(root string, repos []*Repository, history History) (masks, tracked []string) {
	index := summary{EnvFiles: map[string]string{}}
	for _, repo := range repos {
		index.Packages = append(append(index.Packages, repo.index.Packages...), repo.Top)
		maps.Copy(index.EnvFiles, repo.index.EnvFiles)
	}
	if tracked = history.Tracked; history.Untouched {
		tracked = slices.Collect(maps.Keys(index.EnvFiles))
	}
	// A sandbox can put a name in the index, but cannot know the id of a content that it has not seen.
	isTracked := func(path string) bool {
		return index.EnvFiles[path] != "" && slices.Contains(tracked, path) || hasID(path, index.EnvFiles[path])
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(append(index.Packages, root)))) {
		// A tracked folder may have become a link.
		resolved, _ := hostpath.Real(dir)
		if !hostpath.Same(resolved, dir) || !hostpath.Within(dir, root) {
			continue
		}
		for _, name := range namesIn(dir) {
			if !strings.HasPrefix(hostpath.Fold(name), envPrefix) {
				continue
			}
			path := filepath.Join(resolved, name)
			if isTracked(path) {
				continue
			}
			// A virtualenv is often called .env, so only files count.
			if file, err := (hostpath.Resolver{}).Resolve(path); err == nil && file.Mode.IsRegular() && hostpath.Within(file.Path, root) {
				if !isTracked(file.Path) {
					masks = append(masks, file.Path)
				}
			}
		}
	}
	for _, path := range history.Masked {
		if resolved, _ := hostpath.Real(path); hostpath.Same(resolved, path) && !hasID(path, index.EnvFiles[path]) {
			masks = append(masks, resolved)
		}
	}
	slices.Sort(masks)
	return slices.Compact(masks), tracked
}

func namesIn(dir string) []string {
	file, err := os.OpenFile(dir, os.O_RDONLY|hostpath.OpenFolder, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	return names
}

func hasID(path, id string) bool {
	if id == "" {
		return false
	}
	data, err := hostpath.ReadFile(path, 1<<20)
	sum := git.NewHash(len(id) / 2)
	fmt.Fprintf(sum, "blob %d\x00%s", len(data), data)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == id
}
