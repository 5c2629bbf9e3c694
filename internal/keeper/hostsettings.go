package keeper

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// settingsCheck looks for a file that git or ssh would obey on the host, and that a sandbox can write.
// It follows the paths that their settings name, but not what a script there goes on to use.
type settingsCheck struct {
	home    string
	tainted []string
	seen    map[string]bool
	err     error
}

// checkHostSettings must pass each time before git's helpers or ssh are run, since the sandbox chooses when that is.
func (p *plan) checkHostSettings(ctx context.Context, ssh bool) error {
	written, err := p.host.Store.Written()
	c := &settingsCheck{home: p.user.home, tainted: append(written, p.newlyWritten...), seen: map[string]bool{}, err: err}
	c.path(cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), c.home+"/.gitconfig"), false)
	c.path(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), c.home+"/.config")+"/git/config", false)
	var listed []byte
	if list, err := p.host.hostCommand(ctx, "git", "config", "--list", "-z", "--show-origin"); err == nil && c.err == nil {
		list.Env = append(list.Env, "GIT_DIR="+os.DevNull)
		listed, _ = list.Output() // git will not obey settings that it cannot list
	}
	for fields := strings.Split(string(listed), "\x00"); len(fields) >= 2; fields = fields[2:] {
		origin := strings.TrimPrefix(fields[0], "file:")
		switch key, value, _ := strings.Cut(fields[1], "\n"); {
		case strings.HasPrefix(key, "include") && !filepath.IsAbs(value) && !strings.HasPrefix(value, "~"):
			c.path(filepath.Join(filepath.Dir(origin), value), false)
		case strings.HasPrefix(key, "include"), strings.HasPrefix(key, "credential.") && strings.HasSuffix(key, "helper"), ssh && key == "core.sshcommand":
			c.words(value)
		}
		c.path(origin, false)
	}
	if ssh {
		c.words(os.Getenv("GIT_SSH_COMMAND"))
		c.path(c.home+"/.ssh/config", true)
		c.path(lookUp("/etc/passwd", p.user.uid)[5]+"/.ssh/config", true)
	}
	return c.err
}

// words checks those of a line that are paths. After Include or -F they are ssh's settings.
func (c *settingsCheck) words(line string) {
	words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"'=!;", r) })
	for i, word := range words {
		included := i > 0 && (words[i-1] == "-F" || strings.EqualFold(words[0], "Include"))
		for _, home := range []string{"~/", "$HOME/", "${HOME}/", "%d/"} {
			if rest, found := strings.CutPrefix(word, home); found {
				word = filepath.Join(c.home, rest)
			}
		}
		if included && !filepath.IsAbs(word) {
			word = filepath.Join(c.home, ".ssh", word)
		}
		matches, _ := filepath.Glob(word)
		for _, path := range append(matches, word) {
			c.path(path, included)
		}
	}
}

func (c *settingsCheck) path(path string, forSSH bool) {
	if c.err == nil && hostpath.LeadsInto(path, c.tainted) {
		c.err = hint.Wrap(fmt.Errorf("git or ssh would obey %s outside the sandbox, and a sandbox can write there", path), "for --push and --github, keep a copy outside any project in its place")
	}
	if c.err != nil || !forSSH || c.seen[path] {
		return
	}
	c.seen[path] = true
	text, _ := hostpath.ReadFile(path, 1<<20)
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			c.words(line)
		}
	}
}
