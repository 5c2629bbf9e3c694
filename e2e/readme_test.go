//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/testkit"
)

// readmeLines returns the lines of the README's code blocks, without their comments.
func readmeLines(t *testing.T) (lines []string) {
	for _, block := range regexp.MustCompile("(?ms)^```[a-z]*\n(.*?)^```").FindAllStringSubmatch(testkit.Read(t, "../README.md"), -1) {
		for line := range strings.Lines(block[1]) {
			command, _, _ := strings.Cut(line, " # ")
			lines = append(lines, strings.TrimSpace(command))
		}
	}
	return lines
}

// newcomer is a user whose config.toml leads the README's hosts to mocks, so that its commands run as they are written.
func newcomer(t *testing.T) *user {
	const token = "gho_madeUp0123456789madeUp0123456789"
	u := newOwner(t)
	u.needs("curl", "curl")
	u.needs("GitHub's gh", "gh")
	u.needs("npm's @anthropic-ai/claude-code", "claude")
	u.needs("Node.js 24", "node", "npm")
	u.setenv("ANTHROPIC_API_KEY="+realKey, "GH_TOKEN="+token, "SHELL=/bin/bash", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	u.write("~/.claude/settings.json", `{"permissions": {"defaultMode": "bypassPermissions"}}`)
	u.write("package.json", `{"scripts": {"test": "test -s done", "dev": "python3 -m http.server 3000 --bind 127.0.0.1"}}`)
	u.write("feature.toml", "version = 1\n[[task]]\nid = \"page\"\ncommand = \"echo planned >page\"\n")
	u.gitInit()
	u.outside("git remote add origin https://github.com/acme/app.git")

	m := newModel(t, toolCall{"Bash", map[string]any{"command": "echo fixed >>done"}})
	github := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "token "+token {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"data": {"repository": {"hasIssuesEnabled": true, "issues": {"totalCount": 1, "nodes": [{"number": 1, "title": "Login fails"}]}}}}`)
		}
	})
	u.write("~/.config/hutch/config.toml", fmt.Sprintf("ca = [%q, %q]\nroute = [%q, %q]\n", m.CA, github.CA, m.Route("api.anthropic.com"), github.Route("api.github.com")))
	return u
}

func TestTheREADMEsCommands(t *testing.T) {
	t.Parallel()
	u := newcomer(t)
	typed := func(line, input string) string {
		t.Helper()
		command := u.command("/bin/sh", "-ec", line)
		command.Stdin = strings.NewReader(input)
		r := u.finish(command)
		return u.succeeded(line, r) + r.stderr
	}
	prints := func(parts ...string) func(string) {
		return func(line string) { contains(t, typed(line, ""), parts...) }
	}
	asked := func(done string) func(string) {
		return func(line string) {
			contains(t, typed(line, "fix it"), "all done")
			equal(t, u.read("done"), done)
		}
	}
	// waiting follows the advice with which a command leaves work to review.
	waiting := func(line string) (name string) {
		_, advice, _ := strings.Cut(typed(line, "fix it"), "`hutch diff ")
		name, _, _ = strings.Cut(advice, "`")
		contains(t, u.must("diff", name), "+fixed")
		return name
	}
	onlyParsed := func(line string) { checkUsage(t, line) }
	known := map[string]func(line string){
		// The slow suite runs these builds, in a clone. The third is what runs this test.
		"CGO_ENABLED=0 go build -o ~/.local/bin/ ./cmd/hutch": nil,
		"CGO_ENABLED=0 go build -o ~/.local/bin/ ./cmd/...":   nil,
		"go test -timeout 60m ./...":                          nil,

		"hutch run -- ls -a ~ .": func(line string) {
			listed := typed(line, "")
			contains(t, listed, "package.json")
			lacks(t, listed, ".claude")
		},
		"cd project":       func(line string) { equal(t, typed("cd; "+line+"; pwd", ""), u.project) },
		"hutch run claude": asked("fixed\n"),
		"hutch run --copy claude": func(line string) {
			name := waiting(line)
			equal(t, u.read("done"), "fixed\n")
			u.must("merge", name)
			equal(t, u.read("done"), "fixed\nfixed\n")
		},
		"hutch run": func(line string) {
			contains(t, typed(line, "curl -s http://unlisted.test; echo in $HUTCH_SANDBOX"), "in run-")
		},
		"hutch explain claude":  prints("api.anthropic.com", "ANTHROPIC_API_KEY"),
		"hutch events --denied": prints("unlisted.test"),
		"hutch doctor":          prints("native"),

		"hutch run --secret GH_TOKEN@api.github.com gh issue list": prints("Login fails"),
		"hutch run --push 'agent/*' --github pr claude":            asked("fixed\nfixed\nfixed\n"),
		"hutch allow NAME 'GET docs.example.com/**'": func(line string) {
			running := u.start("--name", "NAME")
			typed(line, "")
			contains(t, u.must("explain", "NAME"), "docs.example.com/**")
			running.end()
		},
		"hutch init && hutch trust && hutch verify": prints("trusted"),

		"hutch create dev -C . -p 3000 --memory 2g": func(line string) {
			typed(line, "")
			u.awaitStates("dev:running")
		},
		"hutch exec dev -d --restart npm run dev": func(line string) {
			typed(line, "")
			contains(t, u.outside("curl -sS --retry 60 --retry-delay 1 --retry-all-errors http://127.0.0.1:3000/done"), "fixed")
		},
		"hutch ls --watch": func(line string) { u.runUntil(line, "dev") },

		// These need an image from a registry, an engine or a kernel. The tests of each backend bring their own.
		"hutch run --backend native:node:24 --service postgres npm test": onlyParsed,
		"hutch run --backend image:default claude":                       onlyParsed,
		"hutch run --backend qemu:node:24 npm test":                      onlyParsed,

		"hutch plan alternatives -n 3 --check 'npm test' claude --dangerously-skip-permissions -p 'fix the login bug'": func(line string) { waiting(line) },
		"hutch plan feature.toml && hutch diff feature":                                                                prints("+planned"),

		"claude mcp add hutch -- hutch mcp": func(line string) {
			typed(line, "")
			contains(t, u.outside("claude mcp list"), "hutch mcp", "Connected")
		},
		"echo 'import math; math.tau' | hutch code dev": prints("6.283"),
		"hutchd": func(line string) {
			testkit.Build(t, "cmd/hutchd", false)
			contains(t, u.runUntil(line, "API key: e2b_"), "Sign in: http://127.0.0.1:8790/")
		},
		// This needs a person at a browser, as TestLoginGivesTheCommandLineAKey has.
		"hutch login https://hutch.example.com && hutch attach personal": onlyParsed,
	}
	lines := readmeLines(t)
	for line := range known {
		if !slices.Contains(lines, line) {
			t.Errorf("the README no longer has: %s", line)
		}
	}
	for _, line := range lines {
		if try, is := known[line]; !is {
			t.Errorf("say in this test how to run the README's: %s", line)
		} else if try != nil {
			t.Log(line)
			try(line)
		}
	}
}

// runUntil ends a command once it has printed a text, and returns all that it printed until then.
func (u *user) runUntil(line, text string) (printed string) {
	u.t.Helper()
	command := u.command("/bin/sh", "-c", "exec "+line+" 2>&1")
	stdout, err := command.StdoutPipe()
	testkit.Check(u.t, err)
	testkit.Check(u.t, command.Start())
	for lines := bufio.NewScanner(stdout); !strings.Contains(printed, text) && lines.Scan(); {
		printed += lines.Text() + "\n"
	}
	_ = command.Process.Signal(syscall.SIGTERM)
	_ = command.Wait()
	contains(u.t, printed, text)
	return printed
}

// checkUsage requires that hutch has each command of a line without quotes, and takes its flags and arguments.
func checkUsage(t *testing.T, line string) {
	t.Helper()
	for part := range strings.SplitSeq(line, " && ") {
		command, args, err := cli.Commands().Find(strings.Fields(part)[1:])
		if err == nil {
			err = command.ParseFlags(args)
		}
		if err == nil {
			err = command.ValidateArgs(command.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: %v", part, err)
		}
	}
}
