// Package review singles out the changes that the host would later run, or that would leak something.
package review

import (
	"bytes"
	"encoding/json"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/secret"
)

// Flag is one reason to look at one path. Package hutch documents the kinds.
type Flag struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	Why  string `json:"why"`
}

// NestedRepository is the Flag for a .git that a sandbox has made.
func NestedRepository(name string) Flag {
	return Flag{name, "nested-repository", "git would run what its settings name"}
}

// byName lists files, and folders with a final slash, wherever they are in a project.
var byName = []struct {
	kind, why string
	names     []string
}{
	{"ci", "CI runs it", []string{
		".github/workflows/", ".github/actions/", ".gitlab-ci.yml", ".gitlab/", ".circleci/", ".buildkite/", ".ci/", ".gitea/", ".forgejo/",
		"jenkinsfile", "azure-pipelines.yml", "bitbucket-pipelines.yml", ".travis.yml", ".drone.yml", ".woodpecker/", "cloudbuild.yaml",
	}},
	{"editor", "an editor runs what it names", []string{".vscode/", ".idea/", ".zed/", ".devcontainer/", ".devcontainer.json", ".nvim.lua", ".exrc", ".dir-locals.el"}},
	{"agent", "an agent outside the sandbox obeys it", []string{
		".claude/", ".codex/", ".gemini/", ".pi/", ".opencode/", ".cursor/", ".agents/", ".mcp.json", "opencode.json", "opencode.jsonc",
		"agents.md", "claude.md", "claude.local.md", "gemini.md", ".cursorrules", "copilot-instructions.md",
	}},
	{"hook", "git or your shell acts on it", []string{
		".husky/", ".githooks/", ".pre-commit-config.yaml", "lefthook.yml", ".envrc", "mise.toml", ".mise.toml", ".gitmodules", ".lfsconfig",
	}},
	{"package-script", "a package manager runs or obeys it", []string{
		"setup.py", "build.rs", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", ".cargo/", "binding.gyp",
	}},
	{"policy", "it sets what sandboxes may do", []string{"hutch.toml"}},
}

// Change is one changed path, relative to the project. The modes are git's, and "" for no file.
type Change struct {
	Path             string
	OldMode, NewMode string
	// Old and New return the start of a file, or a link's text. They are called only when needed.
	Old, New func() []byte
	// GitReads means that the user's git takes hooks or settings from there.
	GitReads bool
}

// Check returns the flags for one change. project is the absolute path that links must stay in.
func Check(c Change, project string) []Flag {
	var flags []Flag
	flag := func(kind, why string) { flags = append(flags, Flag{c.Path, kind, why}) }
	if c.GitReads {
		flag("hook", "your git takes hooks or settings from it")
	}
	lower := "/" + strings.ToLower(hostpath.Fold(c.Path))
	for _, group := range byName {
		// A link can stand in for the folder.
		if slices.ContainsFunc(group.names, func(name string) bool {
			return strings.Contains(lower+"/", "/"+strings.TrimSuffix(name, "/")+"/") || mayBeShortFor(lower, name) || c.NewMode == git.ModeLink && strings.HasPrefix("/"+name, lower+"/")
		}) {
			flag(group.kind, group.why)
		}
	}
	switch c.NewMode {
	case "":
		return flags
	case git.ModeGitlink:
		return append(flags, Flag{c.Path, "nested-repository", "git would run what the submodule's settings name"})
	case git.ModeLink:
		if target := string(c.New()); leaves(c.Path, target, project) {
			flag("link", "it leads out of the project, to "+target)
		}
		return flags
	case git.ModeExecutable:
		if c.OldMode != git.ModeExecutable {
			flag("executable", "it is a new program")
		}
	}
	content := c.New()
	switch path.Base(lower) {
	case "package.json", "composer.json", "deno.json":
		if !reflect.DeepEqual(scripts(c.Old()), scripts(content)) {
			flag("package-script", "its scripts changed")
		}
	case "head":
		// With a config and two folders beside it, this makes a bare repository.
		if bytes.HasPrefix(content, []byte("ref:")) || git.IsID(strings.TrimSpace(string(content))) {
			flags = append(flags, NestedRepository(c.Path))
		}
	}
	if addsKey(content, c.Old) {
		flag("secret", "it has text that looks like a key")
	}
	return flags
}

// mayBeShortFor reports whether a part of a folded path could be the 8.3 name, as GITHUB~1 is, of name's first part.
func mayBeShortFor(folded, name string) bool {
	if runtime.GOOS != "windows" {
		return false
	}
	long, _, _ := strings.Cut(name, "/")
	long = strings.ReplaceAll(long, ".", "")
	return slices.ContainsFunc(strings.Split(folded, "/"), func(part string) bool {
		stem, number, short := strings.Cut(part, "~")
		return short && len(stem) >= 2 && len(stem) <= 6 && number != "" && number[0] >= '1' && number[0] <= '9' && strings.HasPrefix(long, stem)
	})
}

// leaves is also true of a .. after a name, since that name could be a link too.
func leaves(link, target, project string) bool {
	project, target = filepath.ToSlash(project), filepath.ToSlash(target)
	resolved := path.Join(project, path.Dir(link), target)
	if path.IsAbs(target) || filepath.VolumeName(target) != "" {
		resolved = path.Clean(target)
	}
	rest := target
	for strings.HasPrefix(rest, "../") {
		rest = rest[3:]
	}
	return !hostpath.Within(resolved, project) || strings.Contains(rest+"/", "/../") || strings.Contains(strings.ToLower(hostpath.Fold(resolved))+"/", "/.git/") ||
		mayBeShortFor(hostpath.Fold(target), ".git")
}

// scripts uses a map, since a struct would let "Scripts" pass for "scripts".
func scripts(manifest []byte) any {
	var fields map[string]any
	if len(manifest) > 0 && json.Unmarshal(bytes.TrimPrefix(manifest, []byte("\ufeff")), &fields) != nil {
		return string(manifest)
	}
	return []any{fields["scripts"], fields["tasks"]}
}

func addsKey(content []byte, old func() []byte) bool {
	if !secret.ContainsKey(string(content)) {
		return false
	}
	before := old()
	for line := range bytes.Lines(content) {
		if line = bytes.TrimSpace(line); secret.ContainsKey(string(line)) && !bytes.Contains(before, line) {
			return true
		}
	}
	return false
}

// Summary names the flagged paths on one line.
func Summary(flags []Flag) []string {
	var items []string
	for _, flag := range flags {
		items = append(items, flag.Path+" ("+flag.Kind+")")
	}
	return slices.Compact(items)
}
