package keeper

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/toolchain"
)

// maxVariable is what Linux accepts for one entry of an environment.
const maxVariable = 128<<10 - 1

var terminalVariables = []string{
	"TZ", "TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE",
}

// hostVariables mean something only with the host's own system folders.
var hostVariables = []string{
	"PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES",
	"LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME",
}

func (p *plan) passEnvironment() {
	if p.interior != nil {
		p.takeInteriorEnvironment()
	} else {
		p.env["PATH"] = strings.Join(append([]string{"/usr/local/bin"}, usualPath...), ":")
		p.pass(slices.Concat(terminalVariables, hostVariables, toolchain.Variables))
	}
	if p.set("SHELL="+p.user.shell, "PWD="+p.dir); p.interior == nil || p.walled {
		p.set("HOME="+p.user.insideHome(), "USER="+p.user.name, "LOGNAME="+p.user.name)
	}
	if runtime.GOOS == "windows" && p.interior == nil {
		p.pass([]string{"SystemRoot", "ComSpec", "PATHEXT"})
		p.env["USERPROFILE"] = p.user.home
		// Go, npm and pip keep their settings and caches there, and some do not start without.
		p.set("APPDATA="+p.user.home+`\AppData\Roaming`, "LOCALAPPDATA="+p.user.home+`\AppData\Local`)
	}
	if p.agent != nil && p.gated {
		p.set(p.agent.Env...)
		p.pass(p.agent.Pass)
	}
}

func (p *plan) pass(names []string) {
	for _, name := range names {
		if value, set := os.LookupEnv(name); set {
			p.env[name] = value
		}
	}
}

func (p *plan) set(entries ...string) {
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		p.env[name] = value
	}
}

// addUserEnvironment applies --env-file and then -e, which win over all else.
func (p *plan) addUserEnvironment() error {
	var entries []string
	for _, path := range p.policy.EnvFiles {
		// Once, or a sandbox that spoils the file could keep its policy from being revised.
		if _, read := p.envFiles[path]; !read {
			more, err := p.readEnvFile(path)
			if err != nil {
				return hint.Wrap(fmt.Errorf("--env-file %s: %w", path, err), "it takes a file with one NAME=VALUE on each line")
			}
			p.envFiles[path] = more
		}
		// A file that also holds a secret must not undo its stand-in.
		entries = append(entries, slices.DeleteFunc(slices.Clone(p.envFiles[path]), func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return p.network.hasSecret(name) || p.standIns[name] != "" || p.reveals(name) || p.remote.sets(name)
		})...)
	}
	for _, entry := range p.policy.Env {
		name, _, hasValue := strings.Cut(entry, "=")
		if name == "" || strings.ContainsAny(name, " \t\n") || strings.ContainsRune(entry, 0) {
			return hint.Wrap(errors.New("-e needs a variable's name"), "write -e NAME=VALUE, or -e NAME to pass yours")
		}
		if p.network.hasSecret(name) || p.reveals(name) || p.remote.sets(name) {
			return hint.Wrap(fmt.Errorf("-e sets %s, which is a secret of this sandbox", name), "drop -e to keep the real value outside; `hutch set --reset env` drops an earlier one")
		}
		if hasValue {
			entries = append(entries, entry)
		} else if value, set := os.LookupEnv(name); set {
			entries = append(entries, name+"="+value)
		}
	}
	p.set(entries...)
	for name, value := range p.env {
		if len(name)+len(value) >= maxVariable {
			return hint.Wrap(fmt.Errorf("the variable %s is over 128 KiB", name), "put it in a file, and share that with --ro")
		}
	}
	return nil
}

func (p *plan) readEnvFile(path string) ([]string, error) {
	file, err := p.resolve(path)
	if err != nil {
		return nil, err
	}
	data, err := hostpath.ReadFile(file.Path, policy.MaxEnvFile)
	if err != nil {
		return nil, err
	}
	return policy.ParseEnvFile(data)
}

// setByUser reports whether -e names a variable, and so asks for its real value.
func (p *plan) setByUser(name string) bool {
	return slices.ContainsFunc(p.policy.Env, func(entry string) bool { return entry == name || strings.HasPrefix(entry, name+"=") })
}

func (p *plan) environment() []string {
	entries := []string{"HUTCH_SANDBOX=" + p.name}
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		if name != "HUTCH_SANDBOX" {
			entries = append(entries, name+"="+p.placeVariable(name, p.env[name]))
		}
	}
	return entries
}
