package agent

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func newHome(t *testing.T, files string) string {
	t.Setenv("CLAUDE_CONFIG_DIR", "")
	home := testkit.TempDir(t)
	for path := range strings.FieldsSeq(files) {
		testkit.Write(t, home+"/"+path, "{}")
	}
	return home
}

// claudeFiles treats the folder project as tainted, and the folder hidden as withheld.
func claudeFiles(t *testing.T, home string) ([]File, error) {
	profile, err := Choose("claude", "")
	testkit.Check(t, err)
	return profile.Files(home, hostpath.Resolver{Tainted: []string{home + "/project"}}, func(path string) bool { return hostpath.Within(path, home+"/hidden") })
}

func checkCopied(t *testing.T, home, want string) {
	t.Helper()
	files, err := claudeFiles(t, home)
	var got []string
	for _, file := range files {
		got = append(got, file.Path)
	}
	if slices.Sort(got); err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestAuthFilesAreNeverCopied(t *testing.T) {
	const copied = ".claude.json .claude/CLAUDE.md .claude/settings.json .claude/skills/a/SKILL.md"
	home := newHome(t, copied+" .claude/.credentials.json .claude/history.jsonl .codex/config.toml "+
		".claude/skills/a/auth.json .claude/skills/a/.env.local .claude/skills/a/.git/config")
	testkit.Symlink(t, "../.credentials.json", home+"/.claude/skills/login")
	checkCopied(t, home, copied)
}

func TestAVariableMovesTheSettings(t *testing.T) {
	home := newHome(t, ".claude/CLAUDE.md moved/settings.json")
	t.Setenv("CLAUDE_CONFIG_DIR", home+"/moved")
	checkCopied(t, home, ".claude/settings.json")
}

func TestOnlyTheUsersOwnLinksAreFollowed(t *testing.T) {
	home := newHome(t, ".claude/settings.json dotfiles/notes.md project/skills/own.md hidden/notes.md")
	for link, target := range map[string]string{
		".claude/CLAUDE.md": "dotfiles/notes.md", ".claude/skills": "project/skills", ".claude/rules": "hidden",
		"project/skills/planted.md": "dotfiles/notes.md", "project/skills/planted": "dotfiles",
	} {
		testkit.Symlink(t, home+"/"+target, home+"/"+link)
	}
	checkCopied(t, home, ".claude/CLAUDE.md .claude/settings.json .claude/skills/own.md")
}

func TestCopyingIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		count, size     int
		cutShort, reads bool
	}{
		"within the limits":                       {2, maxFileSize, false, true},
		"one large file":                          {1, maxFileSize + 1, false, false},
		"huge files, which leave room for others": {3, 10 * maxTotalSize, false, false},
		"too many bytes":                          {10 * maxTotalSize / maxFileSize, maxFileSize, true, true},
		"too many files":                          {maxFiles, 0, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			home := newHome(t, ".claude/skills/0")
			first := home + "/.claude/skills/0"
			testkit.Check(t, os.Truncate(first, int64(c.size)))
			for i := 1; i < c.count; i++ {
				testkit.Check(t, os.Link(first, fmt.Sprint(first, i)))
			}
			files, err := claudeFiles(t, home)
			if (err != nil) != c.cutShort || (len(files) < c.count) != c.cutShort || c.reads && len(files)*c.size > maxTotalSize {
				t.Fatalf("got %d files, %v", len(files), err)
			}
			if _, err := files[0].Read(nil); (err == nil) != c.reads {
				t.Errorf("Read: %v", err)
			}
		})
	}
	deepest := ".claude/skills/" + strings.Repeat("d/", maxDepth-1)
	checkCopied(t, newHome(t, deepest+"file "+deepest+"d/file"), deepest+"file")
}

func TestChoose(t *testing.T) {
	getenv := func(name string) string { return map[string]string{"GROQ_API_KEY": "set"}[name] }
	for _, c := range []struct{ name, command, want string }{
		{"", "/opt/bin/claude", "claude anthropic"}, {"pi", "claude", "pi groq"}, {"none", "claude", ""}, {"", "bash", ""},
		{"clod", "claude", `unknown agent "clod"`},
	} {
		var got string
		if profile, err := Choose(c.name, c.command); err != nil {
			got = err.Error()
		} else if profile != nil {
			got = profile.Name
			for _, provider := range profile.Providers(getenv) {
				got += " " + provider.Name
			}
		}
		if got != c.want {
			t.Errorf("Choose(%q, %q) gives %q; want %q", c.name, c.command, got, c.want)
		}
	}
}
