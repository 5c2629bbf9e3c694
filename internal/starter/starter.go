// Package starter writes a project's first hutch.toml. Every suggestion in it is
// a comment, since what it is fitted to may have been written by a sandbox.
package starter

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// clue is a word in one of a project's files, and what it suggests.
type clue struct{ files, word, value string }

var (
	portClues = []clue{
		{"package.json", `"vite"`, "5173"}, {"package.json", `"next"`, "3000"}, {"package.json", `"astro"`, "4321"}, {"package.json", `"@angular/core"`, "4200"},
		{"package.json", `"express"`, "3000"}, {"manage.py", "django", "8000"}, {"pyproject.toml requirements.txt", "fastapi", "8000"},
		{"pyproject.toml requirements.txt", "flask", "5000"}, {"Gemfile", "rails", "3000"},
	}
	hostClues = []clue{
		{"package.json", "", "nodejs.org"}, {"package.json", "playwright", "cdn.playwright.dev"}, {"go.mod", "", "pkg.go.dev"}, {"Cargo.toml", "", "docs.rs"},
		{"pyproject.toml requirements.txt", "", "docs.python.org"}, {"Gemfile", "", "rubygems.org"}, {"build.gradle build.gradle.kts", "", "*.gradle.org"},
	}
	composeFiles = "compose.yaml compose.yml docker-compose.yml docker-compose.yaml"
	serviceClues = []clue{{composeFiles, "postgres", "5432"}, {composeFiles, "mysql", "3306"}, {composeFiles, "redis", "6379"}, {composeFiles, "mongo", "27017"}}
	privatePaths = []string{"secrets", ".secrets", "credentials.json", "terraform.tfstate", "terraform.tfvars", "config/master.key", ".dev.vars"}
)

type project string

func (p project) read(name string) (string, bool) {
	data, err := hostpath.ReadFile(filepath.Join(string(p), name), 1<<20)
	return string(data), err == nil
}

// suggests spells each value that a clue gives by format.
func (p project) suggests(clues []clue, format string) (values []string) {
	for _, c := range clues {
		for name := range strings.FieldsSeq(c.files) {
			if text, found := p.read(name); found && strings.Contains(strings.ToLower(text), c.word) && !slices.Contains(values, fmt.Sprintf(format, c.value)) {
				values = append(values, fmt.Sprintf(format, c.value))
			}
		}
	}
	return values
}

// secrets returns names alone. A password is seldom sent in a header, where a stand-in works.
func (p project) secrets() (values []string) {
	for _, file := range []string{".env.example", ".env"} {
		text, _ := p.read(file)
		entries, _ := policy.ParseEnvFile([]byte(text))
		for _, entry := range entries {
			if name, _, _ := strings.Cut(entry, "="); secret.NameSuggestsCredential(name) && !strings.Contains(strings.ToUpper(name), "PASS") && len(values) < 8 && !slices.Contains(values, name+"@api.example.com") {
				values = append(values, name+"@api.example.com")
			}
		}
	}
	return values
}

func (p project) ports() []string {
	scripts, _ := p.read("package.json")
	if named := regexp.MustCompile(`(?:--port[ =]|PORT=)([0-9]{4,5})\b`).FindStringSubmatch(scripts); named != nil {
		return named[1:]
	}
	return p.suggests(portClues, "%s")
}

func list(values []string, fallback string) string {
	if len(values) == 0 {
		values = []string{fallback}
	}
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func (p project) text(remotes []string) string {
	hidden := slices.DeleteFunc(slices.Clone(privatePaths), func(name string) bool {
		_, err := os.Lstat(filepath.Join(string(p), name))
		return err != nil
	})
	git := ""
	if len(remotes) > 0 {
		git = "\n# Branches that git may push, without force. Your login stays outside.\n# push = [\"agent/*\"]\n"
	}
	if len(remotes) > 0 && strings.Contains(remotes[0], "github") {
		git += "# What gh may do in this repository: \"read\", or \"pr\" to open and comment on pull requests too.\n# github = \"pr\"\n"
	}
	return `# What sandboxes get in this project. Each policy flag of "hutch run" is a key here, and paths start at this folder.
# After an edit, "hutch trust" approves what it grants, and "hutch explain" shows the result.
# "hutch schema" prints a JSON schema for your editor.
version = 1

# "strict" works in a copy that you merge, and asks you before it reaches an unlisted host.
# isolation = "strict"

# Beside the agent's provider, and downloads from your registries and GitHub. A deny wins.
# allow = ` + list(p.suggests(hostClues, "GET %s/**"), "GET docs.example.com/**") + `
# deny = ["telemetry.example.com"]

# Stand-ins that work only for these hosts. "hutch secret import .env --scope project" stores the values.
# secret = ` + list(p.secrets(), "API_TOKEN@api.example.com") + `

# Untracked .env files read as empty already.
# hide = ` + list(hidden, "secrets") + `
# ro = ["~/notes"]

# Servers inside that your browser can reach, and services on this machine that the sandbox can.
# publish = ` + list(p.ports(), policy.AutoPorts) + `
# route = ` + list(p.suggests(serviceClues, "localhost:%[1]s=127.0.0.1:%[1]s"), "localhost:5432=127.0.0.1:5432") + `
` + git + `
# memory = "4GiB"
# timeout = "1h"
`
}

// Write returns the file's path. remotes are the URLs of the project's.
func Write(dir string, remotes []string) (string, error) {
	path := filepath.Join(dir, config.ProjectFile)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return "", hint.Because(hint.PathExists, fmt.Errorf("%s exists", path), "edit it, or move it away to get a new one")
	} else if err != nil {
		return "", err
	}
	_, err = file.WriteString(project(dir).text(remotes))
	if err = cmp.Or(err, file.Close()); err != nil {
		os.Remove(path)
	}
	return path, err
}
