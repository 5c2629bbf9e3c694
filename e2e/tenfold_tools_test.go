//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch/internal/testkit"
)

// refusal returns a try of a tool.
func (c *toolUser) refusal(tool string, in func(size int) arguments) func(int) string {
	return func(n int) string {
		if text, result := c.try(tool, in(n)); result.IsError {
			return text
		}
		return ""
	}
}

// cutNote returns the remarks in a result that say what is left out. The result must be short enough for a model.
func (c *toolUser) cutNote(tool string, in arguments) string {
	text := c.must(tool, in)
	if len(text) > 31_000 {
		c.t.Errorf("%s gave %d bytes", tool, len(text))
	}
	return strings.Join(regexp.MustCompile(`\[.*(more|left out|only the).*\]`).FindAllString(text, -1), "")
}

// manyEntries is a script that fills /tmp/COUNT with a call of Python's os.
func manyEntries(count int, call string) string {
	return fmt.Sprintf(`mkdir /tmp/%d; cd /tmp/%[1]d; python3 -c 'import os
for i in range(%[1]d): os.%s(str(i))'`, count, call)
}

func TestTenTimesTheLimitsOfTheTools(t *testing.T) {
	u := newOwner(t)
	u.write("notes", "first")
	u.write(".gitignore", "large")
	u.gitInit()
	c := u.mcp(answering("yes"), "--upload-from", filepath.Dir(u.write("~/in/large", "")))
	call := c.refusal
	tryTenfold(t, func() string { return c.sh("cat notes") }, []documentedLimit{
		{"code", 1 << 20, 1 << 20, "may have 1048576", call("run_code", func(n int) arguments { return arguments{"code": padded("1", n), "language": "python"} })},
		{"a timeout", 3600, 3600, "at most 3600", call("run_code", func(n int) arguments { return arguments{"code": "1", "timeout": n} })},
		{"the secrets", 0, 32, "may name 32 secrets", call("run_code", func(n int) arguments {
			return arguments{"code": "1", "secrets": strings.Fields(numbered(n, "S%d", " "))}
		})},
		{"a command", 64 << 10, 64 << 10, "may have 65536", call("process_start", func(n int) arguments { return arguments{"command": padded("true", n)} })},
		{"a listing's depth", 5, 5, "from 1 to 5", call("list", func(n int) arguments { return arguments{"path": ".", "depth": n} })},
		{"a file of the host's", 1 << 20, 1 << 30, "over 1 GiB", call("upload", func(n int) arguments { return arguments{"host_path": u.sparse("~/in/large", n)} })},
		{"a file to edit", 1 << 20, 16 << 20, "16 MiB", call("edit", func(n int) arguments {
			testkit.Check(t, os.Truncate(u.write("large", letters(1<<20-3)+"old"), int64(n)))
			return arguments{"path": "large", "old_text": "old", "new_text": "new"}
		})},
		{"a picture", 3_750_000, 3_750_000, "over 3750000 bytes", call("read", func(n int) arguments {
			testkit.Check(t, os.Truncate(u.write("large", "\x89PNG\r\n\x1a\n"), int64(n)))
			return arguments{"path": "large"}
		})},
		{"the lines that are read", 2000, 2000, "read on with offset 2001", func(n int) string {
			return c.cutNote("read", arguments{"path": u.write("large", strings.Repeat("x\n", n))})
		}},
		{"a line", 2000, 2000, "18000 more bytes in this line", func(n int) string { return c.cutNote("read", arguments{"path": u.write("large", letters(n))}) }},
		{"a result", 2000, 30000, "283618 bytes left out", func(n int) string {
			return c.cutNote("run_code", arguments{"language": "python", "code": fmt.Sprintf("'x' * %d", n)})
		}},
		{"a process's output", 20000, 30000, "bytes left out; all of it is in", func(n int) string {
			var id int
			_, err := fmt.Sscanf(c.must("process_start", arguments{"command": fmt.Sprintf("printf %%%ds end", n)}), "started process %d", &id)
			testkit.Check(t, err)
			testkit.Eventually(t, "it has printed", func() bool { return strings.HasSuffix(c.must("process_logs", arguments{"id": id}), " end") })
			return c.cutNote("process_logs", arguments{"id": id})
		}},
		{"text that is not saved", 99_999, 100_000, "saved 1000000 bytes as", func(n int) string {
			return strings.TrimPrefix(c.must("upload", arguments{"name": "text", "text": letters(n)}), "[not saved, since it is short text; use write if code needs it]\n"+letters(n))
		}},
		{"the delegated tasks", 3, 3, "there may be 3", call("delegate", func(n int) arguments {
			return arguments{"tasks": slices.Repeat([]arguments{{"command": "true"}}, n)}
		})},
		{"a delegated task's output", 8 << 10, 8 << 10, "[only the end]", func(n int) string {
			return c.cutNote("delegate", arguments{"tasks": []arguments{{"command": fmt.Sprintf("printf %%%ds end", n)}}})
		}},
		{"a question", 4 << 10, 4 << 10, "may have 4096", call("ask_user", func(n int) arguments { return arguments{"question": letters(n)} })},
		{"its choices", 20, 20, "at most 20 choices", call("ask_user", func(n int) arguments {
			return arguments{"question": "which?", "choices": append(strings.Fields(numbered(n-1, "%d", " ")), "yes")}
		})},
		{"a choice", 200, 200, "may have 200", call("ask_user", func(n int) arguments { return arguments{"question": "which?", "choices": []string{letters(n), "yes"}} })},
	})
	tryTenfold(t, func() string { return c.sh("cksum notes") }, heavy(
		documentedLimit{"what is written", 16 << 20, 6 << 20, "may have 16777216", call("write", func(n int) arguments { return arguments{"path": "notes", "content": letters(n)} })},
		documentedLimit{"how far a file is read", 255 << 20, 256 << 20, "the first 256 MiB", call("read", func(n int) arguments {
			testkit.Check(t, os.Truncate(u.write("large", letters(512)), int64(n)))
			return arguments{"path": "large"}
		})},
		documentedLimit{"a listing", 100_000, 100_000, "over 100000 entries", call("list", func(n int) arguments {
			c.sh(manyEntries(n, "mknod"))
			return arguments{"path": fmt.Sprint("/tmp/", n)}
		})},
		documentedLimit{"a message", 1 << 20, 64 << 20, "up to 64 MiB", func(n int) string {
			server := u.command(u.hutch, "mcp")
			server.Stdin = io.MultiReader(strings.NewReader(`{"jsonrpc": "2.0", "method": "`), io.LimitReader(endlessLetters{}, int64(n)), strings.NewReader("\"}\n"))
			if r := u.finish(server); r.status != 0 {
				return r.stderr
			}
			return ""
		}},
	))
}

func TestTenTimesTheLimitsOfRemoteTasksAndMerges(t *testing.T) {
	u, server := newPlanner(t), newOwner(t).hutchd()
	u.setenv("HUTCH_TASK_SERVER="+server.url, "HUTCH_TASK_TOKEN="+server.key)
	c := u.mcp(answering(false), "--copy")
	tryTenfold(t, func() string {
		return u.outside("git status --short") + c.sh("cat a") + server.ok("GET", "/v1/sandboxes", "")
	}, []documentedLimit{
		{"a command", 100 << 10, 100 << 10, "may have 102400", c.refusal("remote_task", func(n int) arguments { return arguments{"command": padded("true", n)} })},
		{"its stdin", 1 << 20, 1 << 20, "may have 1048576", c.refusal("remote_task", func(n int) arguments {
			return arguments{"command": fmt.Sprint("test $(wc -c) = ", n), "stdin": letters(n)}
		})},
		{"its timeout", 3600, 3600, "at most 3600", c.refusal("remote_task", func(n int) arguments { return arguments{"command": "true", "timeout": n} })},
		{"its output", 30000, 1 << 20, "bytes left out", func(n int) string {
			return c.cutNote("remote_task", arguments{"command": fmt.Sprintf("yes | head -c %d", n)})
		}},
		{"the changes in a form", 200, 200, "2000 changes are too many", c.refusal("merge", func(n int) arguments {
			c.sh(fmt.Sprintf("for i in $(seq %d); do : > new$i; done", n))
			return nil
		})},
	})
}

// answering is a client whose user gives one answer to every form.
func answering(answer any) *sdk.ClientOptions {
	return &sdk.ClientOptions{ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
		return &sdk.ElicitResult{Action: "accept", Content: arguments{"answer": answer}}, nil
	}}
}

func TestTenTimesTheLimitsOfPisTools(t *testing.T) {
	u := newPiUser(t)
	u.write("notes", "first")
	u.sparse("large", 640<<20)
	steps := []piStep{
		{"read", `{"path": "` + strings.Repeat("./", 1000) + `notes"}`, `^first$`},
		{"read", `{"path": "` + letters(40<<10) + `"}`, `^The path is over 4.0KB$`},
		{"find", `{"pattern": "` + letters(4<<10) + `"}`, `^No files`},
		{"find", `{"pattern": "` + letters(40<<10) + `"}`, `^The glob is over 4.0KB$`},
		{"grep", `{"path": "notes", "literal": true, "pattern": "` + letters(16<<10) + `"}`, `^No matches`},
		{"grep", `{"pattern": "` + letters(160<<10) + `"}`, `^The pattern is over 16.0KB$`},
		{"read", `{"path": "large"}`, `^Too much to read at once`},
	}
	if testkit.Long() {
		steps = append(steps, []piStep{
			{"bash", `{"command": "cat notes #` + letters(1<<20-11) + `"}`, `^first$`},
			{"bash", `{"command": "rm notes #` + letters(10<<20) + `"}`, `^The command is over 1.0MB$`},
			{"bash", `{"command": "yes ` + letters(99) + ` | head -c 167772160; echo last"}`, `xlast\n.*Full output`},
			{"bash", `{"command": "cd ${TMPDIR:-/tmp}; echo $(($(cat pi-bash-* | wc -c) >> 20)) $(tail -c 5 pi-bash-*)"}`, `^16 last\n$`},
		}...)
	}
	u.play(append(steps, piStep{"read", `{"path": "notes"}`, `^first$`}), "--tools", "read,bash,find,grep")
}

// filler is an extension that turns a count into so many bytes, since no model could send them.
// Node's strings end at 512 Mi characters, so most of these have three bytes.
const filler = `export default (pi) => pi.on("tool_call", ({ input }) => {
	for (const key of ["content", "stdin"]) {
		if (/^\d+$/.test(input[key])) input[key] = "€".repeat(input[key] / 3) + "x".repeat(input[key] % 3);
	}
});`

func TestTenTimesWhatPiWritesAndSendsAway(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	u, server := newPiUser(t), newOwner(t).hutchd()
	u.setenv("HUTCH_TASK_SERVER="+server.url, "HUTCH_TASK_TOKEN="+server.key)
	u.play([]piStep{
		{"write", fmt.Sprintf(`{"path": "large", "content": "%d"}`, 64<<20), `wrote`},
		{"write", fmt.Sprintf(`{"path": "large", "content": "%d"}`, 640<<20), `^The file is over 64.0MB$`},
		{"bash", `{"command": "wc -c < large"}`, `^67108864\n$`},
		{"remote_task", `{"command": "echo far #` + letters(100<<10-10) + `"}`, `^far\n$`},
		{"remote_task", `{"command": "echo far #` + letters(1000<<10) + `"}`, `^The command is over 100.0KB$`},
		{"remote_task", fmt.Sprintf(`{"command": "wc -c", "stdin": "%d"}`, 1<<20), `^1048576\n$`},
		{"remote_task", fmt.Sprintf(`{"command": "wc -c", "stdin": "%d"}`, 10<<20), `^The stdin is over 1.0MB$`},
		{"remote_task", `{"command": "seq 1999"}`, `^1\n.*\n1999\n$`},
		{"remote_task", `{"command": "seq 20000"}`, `^18001\n.*\n20000\s+\[Only the end of the output is shown\]$`},
		{"remote_task", `{"command": "yes | head -c 10485760; echo last"}`, `y\nlast\n.*only the last 1 MiB`},
	}, "-e", u.write("~/filler.js", filler))
	equal(t, len(server.sandboxNames()), 0)
}
