// Package registry learns the preset @registries from the user's own settings,
// and writes the same settings, with stand-ins for their tokens, for a sandbox.
//
// Nothing in a workspace has a say: tools are found and run outside it.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// Name is the preset's.
const Name = "@registries"

const maxSettingsFile = 1 << 20

// User says whose settings to read.
type User struct {
	Home  string
	Paths hostpath.Resolver
	// Pass names further variables that the tools need in order to run.
	Pass     []string
	CacheDir string
	// Scope is that of the stand-ins.
	Scope string
	// Asking is called before a slow first look.
	Asking func()
}

// Preset is what a sandbox needs in order to install packages.
type Preset struct {
	Rules []policy.Rule
	// Routes lead to the mirrors on this machine.
	Routes  []policy.Route
	Secrets []secret.Secret
	// Files are relative to the private home.
	Files map[string][]byte
}

type learner struct {
	User
	Preset
}

// Learn returns the preset. A tool that is missing or broken adds nothing to it.
func Learn(ctx context.Context, user User) Preset {
	l := &learner{User: user, Preset: Preset{Files: map[string][]byte{}}}
	answers := l.ask(ctx, l.tools())
	l.npm(answers["npm"])
	l.golang(answers["go"])
	l.pip()
	l.conda(answers["conda"])
	l.allowAll(answers["apt"]["urls"])
	l.cargo()
	l.maven()
	return l.Preset
}

// parse reads an http or https URL. The port is 0 where it is the scheme's own.
func parse(address string) (*url.URL, policy.Endpoint, bool) {
	u, err := url.Parse(strings.TrimPrefix(address, "sparse+"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return nil, policy.Endpoint{}, false
	}
	at, err := policy.ParseEndpoint(u.Host)
	return u, at, err == nil
}

func (l *learner) allow(address string) {
	u, at, ok := parse(address)
	if !ok {
		return
	}
	if at.Host == policy.Localhost {
		at.Port = cmp.Or(at.Port, map[string]uint16{"http": 80, "https": 443}[u.Scheme])
		if route := (policy.Route{From: at, To: at}); !slices.Contains(l.Routes, route) {
			l.Routes = append(l.Routes, route)
		}
		return
	}
	l.addRule(policy.Rule{Pattern: policy.Pattern{Host: at.Host, Port: at.Port}, Origin: Name, Mirror: true})
}

func (l *learner) allowAll(addresses string) {
	for address := range strings.FieldsSeq(addresses) {
		l.allow(address)
	}
}

// allowPublic adds the hosts that a tool uses when nothing is configured.
func (l *learner) allowPublic(hosts ...policy.Host) {
	for _, host := range hosts {
		l.addRule(policy.Rule{Pattern: policy.Pattern{Host: host}, Origin: Name})
	}
}

func (l *learner) addRule(rule policy.Rule) {
	if !slices.Contains(l.Rules, rule) {
		l.Rules = append(l.Rules, rule)
	}
}

// standIn binds a token to the mirror at address. It returns "" for one that cannot be protected.
func (l *learner) standIn(tool, address, token string) string {
	u, at, ok := parse(address)
	if !ok {
		return ""
	}
	name := fmt.Sprintf("%s:%s%s", tool, u.Host, strings.TrimSuffix(u.Path, "/"))
	if i := slices.IndexFunc(l.Secrets, func(s secret.Secret) bool { return s.Name == name }); i >= 0 {
		return l.Secrets[i].StandIn
	}
	bound, err := secret.New(l.Scope, name, token, []policy.Pattern{{Host: at.Host, Port: at.Port}})
	if err != nil {
		return ""
	}
	bound.Cleartext = u.Scheme == "http"
	l.Secrets = append(l.Secrets, bound)
	return bound.StandIn
}

// read returns a settings file's text, or "" if it is missing or a sandbox could have written it.
func (l *learner) read(path string) string {
	file, err := l.Paths.Trusted(path)
	if err != nil {
		return ""
	}
	data, _ := hostpath.ReadFile(file.Path, maxSettingsFile)
	return strings.TrimPrefix(string(data), "\ufeff")
}

// place returns the path that a variable names, or else one in the home.
func (l *learner) place(variable string, inHome ...string) string {
	if path := os.Getenv(variable); filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.Home, filepath.Join(inHome...))
}

// settingsDir is the user's os.UserConfigDir.
func (l *learner) settingsDir() string {
	switch runtime.GOOS {
	case "darwin":
		return filepath.Join(l.Home, "Library", "Application Support")
	case "windows":
		return l.place("APPDATA", "AppData", "Roaming")
	}
	return l.place("XDG_CONFIG_HOME", ".config")
}

func (l *learner) write(path, format string, args ...any) {
	l.Files[path] = fmt.Appendf(l.Files[path], format, args...)
}
