package gitpair

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hostpath"
)

// carried are the settings that go inside. None names a program or holds a credential.
var carried = []string{
	"user.name", "user.email", "init.defaultbranch", "core.filemode", "core.symlinks", "core.ignorecase", "core.autocrlf",
	"core.eol", "core.safecrlf", "core.quotepath", "core.sparsecheckout", "core.sparsecheckoutcone", "core.hookspath",
	"pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "merge.ff", "merge.conflictstyle", "rebase.autostash",
	"rebase.autosquash", "diff.algorithm", "diff.renames", "rerere.enabled", "branch.autosetupmerge", "submodule.active",
	"remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.promisor", "remote.*.partialclonefilter",
	"branch.*.remote", "branch.*.merge", "branch.*.rebase", "submodule.*.url", "submodule.*.active",
}

// Setting is one key of git's and its value.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Settings are what hutch needs of the user's git configuration.
type Settings struct {
	Carried []Setting `json:"carried"`
	// Ignore is the text of the user's own list of files to ignore everywhere.
	Ignore   string `json:"ignore,omitempty"`
	Reftable bool   `json:"reftable,omitempty"`
	LFS      bool   `json:"lfs,omitempty"`
	// Files are those that the settings and the hooks come from, or would if they existed.
	Files []hostpath.Name `json:"files"`
	Stamp string          `json:"stamp"`
}

// Get returns a carried setting's last value.
func (s Settings) Get(key string) string {
	for _, setting := range slices.Backward(s.Carried) {
		if setting.Key == key {
			return setting.Value
		}
	}
	return ""
}

// Only returns the carried settings with these keys as a configuration file.
func (s Settings) Only(keys ...string) []byte {
	return configText(slices.DeleteFunc(slices.Clone(s.Carried), func(c Setting) bool { return !slices.Contains(keys, c.Key) }))
}

// LoadSettings asks git, or remembers what it said. gitDir may be "".
//
// This is the one git command that runs outside a sandbox on a repository of
// the user's. It only parses files, and only known keys of its answer are used.
func LoadSettings(ctx context.Context, program, home, top, gitDir, commonDir, cacheDir string) (Settings, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return !strings.HasPrefix(entry, "GIT_CONFIG_") && !strings.HasPrefix(entry, "XDG_CONFIG_HOME=")
	})
	env = append(env, "HOME="+home, "LC_ALL=C", "GIT_DIR="+cmp.Or(gitDir, os.DevNull))
	cache := filepath.Join(cacheDir, fmt.Sprintf("git.2.%.8x.json", sha256.Sum256([]byte(strings.Join(env, "\x00")))))
	var s Settings
	if data, err := hostpath.ReadFile(cache, 16<<20); err == nil && json.Unmarshal(data, &s) == nil && s.Stamp == stampFiles(s.Files) {
		return s, nil
	}

	xdg := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git")
	files := []string{filepath.Join(home, ".gitconfig"), filepath.Join(xdg, "config"), "/etc/gitconfig"}
	if gitDir != "" {
		files = append(files, filepath.Join(commonDir, "config"))
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, program, "config", "--list", "-z", "--show-scope", "--show-origin")
	var stderr bytes.Buffer
	command.Dir, command.Env, command.Stderr = hostpath.Nowhere(), env, &stderr
	out, err := command.Output()
	if err != nil {
		return Settings{}, fmt.Errorf("git cannot read its settings: %s", cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	s = Settings{}
	ignoreFile, hooks := filepath.Join(xdg, "ignore"), filepath.Join(commonDir, "hooks")
	for fields := strings.Split(string(out), "\x00"); len(fields) >= 3; fields = fields[3:] {
		own, origin := fields[0] == "local" || fields[0] == "worktree", strings.TrimPrefix(fields[1], "file:")
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		if filepath.IsAbs(origin) {
			files = append(files, filepath.Clean(origin))
		}
		switch {
		case strings.HasPrefix(key, "include") && strings.HasSuffix(key, ".path"):
			files = append(files, besides(origin, home, value))
		case key == "core.hookspath":
			hooks = besides(top+"/file", home, value)
			s.add(key, value)
		case key == "core.excludesfile" && !own:
			ignoreFile = besides(origin, home, value)
		default:
			s.add(key, value)
		}
	}
	if ignore, err := hostpath.ReadFile(ignoreFile, 1<<20); err == nil {
		s.Ignore = string(ignore)
	}
	if gitDir != "" {
		files = append(files, hookFiles(hooks)...)
	}
	s.Files = hostpath.Names(append(files, ignoreFile))
	s.Stamp = stampFiles(s.Files)
	if data, err := json.Marshal(s); err == nil && os.MkdirAll(cacheDir, 0o700) == nil {
		_ = hostpath.WriteFile(cache, data) // only a cache
	}
	return s, nil
}

// hookFiles returns a folder of hooks, and whatever it or its hooks are links to.
func hookFiles(dir string) []string {
	files := []string{dir}
	if filepath.Base(dir) == "_" {
		files = append(files, filepath.Dir(dir)) // husky's hooks run those in the folder above
	}
	candidates := []string{dir}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type()&(os.ModeSymlink|os.ModeIrregular) != 0 {
			candidates = append(candidates, filepath.Join(dir, entry.Name()))
		}
	}
	for _, path := range candidates {
		if target, err := hostpath.Real(path); err == nil {
			files = append(files, target)
		}
	}
	return files
}

func besides(origin, home, path string) string {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(origin), path)
}

func (s *Settings) add(key, value string) {
	section, sub, name := splitKey(key)
	pattern := key
	if sub != "" {
		pattern = section + ".*." + name
	}
	switch {
	case key == "extensions.refstorage":
		s.Reftable = value == "reftable"
	case section == "filter" && sub == "lfs":
		s.LFS = true
	case key == "core.hookspath" && (filepath.IsAbs(value) || strings.HasPrefix(value, "~")):
	case strings.HasSuffix(name, "url") || name == "remote":
		value = withoutLogin(value)
		fallthrough
	default:
		// A section that is named by a URL may hold a login too.
		if slices.Contains(carried, pattern) && !strings.Contains(sub, "://") {
			s.Carried = append(s.Carried, Setting{key, value})
		}
	}
}

// withoutLogin keeps the account of an ssh address, which is no secret.
func withoutLogin(address string) string {
	if !strings.Contains(address, "://") {
		return address
	}
	helper := ""
	if i := strings.Index(address, "::"); i >= 0 && i < strings.Index(address, "://") {
		helper, address = address[:i+2], address[i+2:]
	}
	u, err := url.Parse(address)
	if err != nil {
		return "invalid"
	}
	if u.User != nil && strings.Contains(u.Scheme, "ssh") {
		u.User = url.User(u.User.Username())
	} else {
		u.User = nil
	}
	u.RawQuery, u.Fragment = "", ""
	return helper + u.String()
}

func splitKey(key string) (section, sub, name string) {
	section, rest, _ := strings.Cut(key, ".")
	if i := strings.LastIndex(rest, "."); i >= 0 {
		return section, rest[:i], rest[i+1:]
	}
	return section, "", rest
}

func configText(settings []Setting) []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var out []byte
	last := ""
	for _, setting := range settings {
		section, sub, name := splitKey(setting.Key)
		if sub != "" {
			section += ` "` + quote(sub) + `"`
		}
		if section != last {
			out, last = append(out, "["+section+"]\n"...), section
		}
		out = append(out, "\t"+name+` = "`+quote(setting.Value)+"\"\n"...)
	}
	return out
}

func stampFiles(files []hostpath.Name) string {
	var stamp []byte
	for _, file := range files {
		info, _ := fileinfo.Stat(string(file))
		stamp = fmt.Appendln(stamp, info.ID.Inode, info.Size, max(info.Changed.Sub(time.Unix(0, 0)), 0).Nanoseconds())
	}
	return string(stamp)
}

// Remote returns the URLs of origin, or of the only remote. push is fetch unless it has one of its own.
func (s Settings) Remote() (fetch, push string) {
	var names []string
	for _, setting := range s.Carried {
		if section, name, key := splitKey(setting.Key); section == "remote" && key == "url" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	name := "origin"
	if len(names) == 1 {
		name = names[0]
	}
	fetch = s.Get("remote." + name + ".url")
	return fetch, cmp.Or(s.Get("remote."+name+".pushurl"), fetch)
}
