package workspace

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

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
// before. It also returns the next History.Tracked. cacheFile speeds up the next call, and repo may be nil.
func Masks(root string, repo *Repository, history History, cacheFile string) (masks, tracked []string) {
	index := summarise(repo, cacheFile)
	if tracked = history.Tracked; history.Untouched {
		tracked = slices.Collect(maps.Keys(index.EnvFiles))
	}
	// A sandbox can put a name in the index, but cannot know the id of a content that it has not seen.
	isTracked := func(path string) bool {
		return index.EnvFiles[path] != "" && slices.Contains(tracked, path) || hasID(path, index.EnvFiles[path])
	}
	for _, dir := range append(index.Packages, root) {
		// A tracked folder may have become a link.
		if resolved, _ := filepath.EvalSymlinks(dir); resolved != dir || !hostpath.Within(dir, root) {
			continue
		}
		for _, name := range namesIn(dir) {
			if !strings.HasPrefix(name, envPrefix) {
				continue
			}
			path := filepath.Join(dir, name)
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
		if resolved, _ := filepath.EvalSymlinks(path); resolved == path && !hasID(path, index.EnvFiles[path]) {
			masks = append(masks, path)
		}
	}
	slices.Sort(masks)
	return slices.Compact(masks), tracked
}

func namesIn(dir string) []string {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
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
	sum := sha1.New()
	if len(id) == 2*sha256.Size {
		sum = sha256.New()
	}
	fmt.Fprintf(sum, "blob %d\x00%s", len(data), data)
	return err == nil && hex.EncodeToString(sum.Sum(nil)) == id
}

// summary is what Masks needs of an index, by absolute path.
type summary struct {
	// Stamp identifies the index file that this came from.
	Stamp    string
	Packages []string
	EnvFiles map[string]string // path to object id
}

// summarise takes an index that it cannot read for an empty one, in which nothing is tracked.
func summarise(repo *Repository, cacheFile string) summary {
	if repo == nil || repo.GitDir == "" {
		return summary{}
	}
	files := []string{filepath.Join(repo.GitDir, "index")}
	var info syscall.Stat_t
	if syscall.Stat(files[0], &info) != nil {
		return summary{}
	}
	stamp := fmt.Sprint("1 ", files[0], info.Ino, info.Size, info.Mtim)
	var s summary
	if data, err := hostpath.ReadFile(cacheFile, 16<<20); err == nil && json.Unmarshal(data, &s) == nil && s.Stamp == stamp {
		return s
	}
	// A split index keeps most entries in another file.
	for _, name := range namesIn(repo.GitDir) {
		if strings.HasPrefix(name, "sharedindex.") {
			files = append(files, filepath.Join(repo.GitDir, name))
		}
	}
	s = summary{Stamp: stamp, EnvFiles: map[string]string{}}
	packages, scanned := map[string]bool{}, 0
	for _, file := range files {
		data, _ := hostpath.ReadFile(file, maxIndex)
		scanned += len(data)
		_ = scanIndex(data, repo.idSize(), func(path, id []byte) {
			switch name := path[bytes.LastIndexByte(path, '/')+1:]; {
			case isManifest(name):
				packages[filepath.Dir(filepath.Join(repo.Top, string(path)))] = true
			case bytes.HasPrefix(name, []byte(envPrefix)):
				s.EnvFiles[filepath.Join(repo.Top, string(path))] = hex.EncodeToString(id)
			}
		})
	}
	s.Packages = slices.Collect(maps.Keys(packages))
	if scanned > cacheAbove && utf8.ValidString(strings.Join(s.Packages, "")) {
		if data, err := json.Marshal(s); err == nil && os.MkdirAll(filepath.Dir(cacheFile), 0o700) == nil {
			_ = hostpath.WriteFile(cacheFile, data) // only a cache
		}
	}
	return s
}

func (r *Repository) idSize() int {
	config, _ := hostpath.ReadFile(filepath.Join(r.CommonDir, "config"), 1<<20)
	if bytes.Contains(bytes.ToLower(bytes.Join(bytes.Fields(config), nil)), []byte("objectformat=sha256")) {
		return sha256.Size
	}
	return sha1.Size
}
