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
	"unicode/utf8"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
)

// summary is what a start needs of an index, by absolute path.
type summary struct {
	// Stamp identifies the index file that this came from.
	Stamp                string
	Packages, Submodules []string
	EnvFiles             map[string]string // path to object id
}

// summarise takes an index that it cannot read for an empty one, in which nothing is tracked.
func summarise(repo *Repository, cacheDir string) summary {
	if repo.GitDir == "" {
		return summary{}
	}
	cacheFile := filepath.Join(cacheDir, fmt.Sprintf("index.1.%.8x.json", sha256.Sum256([]byte(repo.Top))))
	files := []string{filepath.Join(repo.GitDir, "index")}
	info, err := fileinfo.Stat(files[0])
	if err != nil {
		return summary{}
	}
	stamp := fmt.Sprint("1 ", files[0], info.ID.Inode, info.Size, info.Modified.UnixNano())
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
		_ = git.ScanIndex(data, repo.IDSize(), func(entry git.IndexEntry) {
			path, id := entry.Path, entry.ID
			switch name := path[bytes.LastIndexByte(path, '/')+1:]; {
			case entry.Mode == git.GitlinkMode:
				s.Submodules = append(s.Submodules, filepath.Join(repo.Top, string(path)))
			case isManifest(name):
				packages[filepath.Dir(filepath.Join(repo.Top, string(path)))] = true
			case bytes.HasPrefix(name, []byte(envPrefix)):
				s.EnvFiles[filepath.Join(repo.Top, string(path))] = hex.EncodeToString(id)
			}
		})
	}
	s.Packages = slices.Collect(maps.Keys(packages))
	if scanned > cacheAbove && utf8.ValidString(strings.Join(slices.Concat(s.Packages, s.Submodules), "")) {
		if data, err := json.Marshal(s); err == nil && os.MkdirAll(filepath.Dir(cacheFile), 0o700) == nil {
			_ = hostpath.WriteFile(cacheFile, data) // only a cache
		}
	}
	return s
}

// IDSize is the length of the repository's object ids, in bytes.
func (r *Repository) IDSize() int {
	config, _ := hostpath.ReadFile(filepath.Join(r.CommonDir, "config"), 1<<20)
	if bytes.Contains(bytes.ToLower(bytes.Join(bytes.Fields(config), nil)), []byte("objectformat=sha256")) {
		return sha256.Size
	}
	return sha1.Size
}
