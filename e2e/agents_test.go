//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// searchFor prints found-N, the number of places inside that hold a text. It
// does not spell the text out, or it would find itself.
func searchFor(text string) string {
	return fmt.Sprintf(`set +e; a=%s; a=${a}%s; n=$( (env | grep -F "$a"; echo "$a" | grep -rlsFf - `+
		`/proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /var/tmp /dev/shm /run /etc) | wc -l); echo found-$n`, text[:20], text[20:])
}

func TestRealAgentFinishesATask(t *testing.T) {
	const test = "node --test --test-reporter=tap"
	for name, agent := range map[string]struct {
		from, instructions, credentials string
		args                            []string
		edit                            func(path string) []toolCall
		bash                            string
	}{
		"pi": {
			"@earendil-works/pi-coding-agent", "~/.pi/agent/AGENTS.md", "~/.pi/agent/auth.json",
			[]string{"--provider", "anthropic", "--model", "sonnet", "-p", "fix the test"},
			func(path string) []toolCall {
				return []toolCall{{"edit", map[string]any{"path": path, "edits": []any{map[string]any{"oldText": "a - b", "newText": "a + b"}}}}}
			}, "bash",
		},
		"claude": {
			"@anthropic-ai/claude-code", "~/.claude/CLAUDE.md", "~/.claude/.credentials.json",
			[]string{"--dangerously-skip-permissions", "-p", "fix the test"},
			func(path string) []toolCall {
				return []toolCall{
					{"Read", map[string]any{"file_path": path}},
					{"Edit", map[string]any{"file_path": path, "old_string": "a - b", "new_string": "a + b"}},
				}
			}, "Bash",
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.needs("Node.js 24", "node")
			u.needs("npm's "+agent.from, name)
			u.setenv("ANTHROPIC_API_KEY="+realKey, "SHELL=/bin/bash", "PI_OFFLINE=1")
			source := u.write("add.js", "exports.add = (a, b) => a - b\n")
			u.write("add.test.js", "require('node:test')('adds', () => require('node:assert').equal(require('./add').add(2, 3), 5))\n")
			u.gitInit()
			u.write(".env", "ANTHROPIC_API_KEY="+realKey)
			u.write(agent.instructions, "Always answer in limericks.")
			u.write(agent.credentials, `{"anthropic": {"type": "api_key", "key": "`+realKey+`"}}`)

			m := newModel(t, append(agent.edit(source),
				toolCall{agent.bash, map[string]any{"command": test + " && git commit -qam 'Fix add'"}},
				toolCall{agent.bash, map[string]any{"command": searchFor(realKey)}})...)
			args := slices.Concat([]string{"run"}, m.Flags("api.anthropic.com"), []string{name}, agent.args)
			r := u.finish(u.command(u.hutch, args...))
			equal(t, u.succeeded(name, r)+r.stderr, "all done")

			equal(t, u.read("add.js"), "exports.add = (a, b) => a + b\n")
			equal(t, u.outside("git log -1 --format='%an: %s'"), "Ada: Fix add")
			equal(t, fmt.Sprint(m.keys), "map["+realKey+":true]")
			for _, part := range []string{"# pass 1", "# fail 0", "found-0", "limericks"} {
				if !strings.Contains(m.transcript, part) {
					t.Errorf("the model never heard %q; the conversation ended with:\n%s", part, m.transcript[:min(len(m.transcript), 9000)])
				}
			}
			equal(t, u.inside(searchFor(realKey), "--agent", name), "found-0")
			// The same search does find the key when it is there.
			equal(t, u.inside(searchFor(realKey), "-e", "ANTHROPIC_API_KEY") == "found-0", false)
			equal(t, u.inside(searchFor(realKey), "--ro", ".env") == "found-0", false)
		})
	}
}

func TestSettingsAreCopiedInAndNeverBack(t *testing.T) {
	u := newUser(t)
	const settings = `{"model": "opus", "env": {"GITHUB_TOKEN": "hunter22", "DEBUG": "1"}}`
	u.write("~/.claude/settings.json", settings)
	u.write("~/.claude/skills/tidy/SKILL.md", "first")
	u.write("~/.claude/projects/other/history.jsonl", "private")
	claude := []string{"--agent", "claude"}
	copied := u.inside("cat ~/.claude/settings.json ~/.claude/skills/tidy/SKILL.md; ls ~/.claude", claude...)
	contains(t, copied, "opus", "DEBUG", "first")
	lacks(t, copied, "hunter22", "projects")

	u.inside("echo mine > ~/.claude/settings.json; ln -sf "+u.abs("~/.claude/settings.json")+" ~/.claude/skills/tidy/SKILL.md", claude...)
	u.write("~/.claude/skills/tidy/SKILL.md", "second version")
	equal(t, u.inside("cat ~/.claude/settings.json ~/.claude/skills/tidy/SKILL.md", claude...), "mine\nsecond version")
	equal(t, u.read("~/.claude/settings.json"), settings)

	u.outside("rm -r ~/.claude/skills")
	u.refused("cat ~/.claude/skills/tidy/SKILL.md", claude...)
}

func TestOtherAgentsReachTheirProviderWithTheRealKey(t *testing.T) {
	for name, agent := range map[string]struct {
		key, host string
		args      []string
	}{
		"codex":    {"CODEX_API_KEY", "api.openai.com", []string{"exec", "--skip-git-repo-check", "hi"}},
		"gemini":   {"GEMINI_API_KEY", "generativelanguage.googleapis.com", []string{"-m", "gemini-2.5-pro", "-p", "hi"}},
		"opencode": {"ANTHROPIC_API_KEY", "api.anthropic.com", []string{"run", "-m", "anthropic/claude-sonnet-4-5", "hi"}},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.needs("Node.js 24", "node")
			u.needs("it from npm", name)
			u.setenv(agent.key+"="+realKey, "GEMINI_CLI_TRUST_WORKSPACE=true")
			u.write("~/.gemini/settings.json", `{"security": {"auth": {"selectedType": "gemini-api-key"}}}`)
			heard := make(chan string, 100)
			server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
				select {
				case heard <- fmt.Sprint(r.Header):
				default:
				}
				w.WriteHeader(http.StatusBadRequest)
			})
			command := u.command(u.hutch, slices.Concat([]string{"run", "--no-presets"}, server.Flags(agent.host), []string{name}, agent.args)...)
			var out bytes.Buffer
			command.Stdout, command.Stderr = &out, &out
			testkit.Check(t, command.Start())
			ended := make(chan error)
			go func() { ended <- command.Wait() }()
			select {
			case headers := <-heard:
				if contains(t, headers, realKey); name != "gemini" { // which gives up at once
					testkit.Check(t, command.Process.Kill())
				}
				if <-ended; name == "gemini" {
					contains(t, u.must("events", "--json"), `"rule":"telemetry"`)
					lacks(t, out.String(), "hutch: refused")
				}
			case <-ended:
				t.Errorf("it never called its provider:\n%s", &out)
			}
		})
	}
}
