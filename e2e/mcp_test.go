//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

type arguments = map[string]any

// toolUser is a client of one `hutch mcp`.
type toolUser struct {
	*sdk.ClientSession
	t      *testing.T
	server *exec.Cmd
	stdin  io.Closer
	stderr bytes.Buffer
}

func (u *user) mcp(options *sdk.ClientOptions, flags ...string) *toolUser {
	u.t.Helper()
	c := &toolUser{t: u.t, server: u.command(u.hutch, append([]string{"mcp"}, flags...)...)}
	stdin, err := c.server.StdinPipe()
	testkit.Check(u.t, err)
	stdout, err := c.server.StdoutPipe()
	testkit.Check(u.t, err)
	c.stdin, c.server.Stderr = stdin, &c.stderr
	testkit.Check(u.t, c.server.Start())
	u.t.Cleanup(func() { c.end() })
	client := sdk.NewClient(&sdk.Implementation{Name: "test"}, options)
	c.ClientSession, err = client.Connect(u.t.Context(), &sdk.IOTransport{Reader: stdout, Writer: stdin}, nil)
	testkit.Check(u.t, err)
	return c
}

// end returns what the server has said to the user.
func (c *toolUser) end() string {
	c.stdin.Close()
	_ = c.server.Wait()
	return c.stderr.String()
}

func (c *toolUser) try(tool string, in arguments) (text string, result *sdk.CallToolResult) {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: tool, Arguments: in})
	testkit.Check(c.t, err)
	for _, part := range result.Content {
		if part, is := part.(*sdk.TextContent); is {
			text += part.Text
		}
	}
	return text, result
}

func (c *toolUser) must(tool string, in arguments) string {
	c.t.Helper()
	text, result := c.try(tool, in)
	if result.IsError {
		c.t.Fatalf("%s %.300s: %s", tool, fmt.Sprint(in), text)
	}
	return text
}

func (c *toolUser) refused(tool string, in arguments, why ...string) string {
	c.t.Helper()
	text, result := c.try(tool, in)
	if !result.IsError {
		c.t.Errorf("%s %.300s should be refused, but gave: %.300s", tool, fmt.Sprint(in), text)
	}
	contains(c.t, text, why...)
	return text
}

func (c *toolUser) sh(script string) string {
	c.t.Helper()
	return c.must("run_code", arguments{"code": script, "language": "shell"})
}

// readOnly has an entry for each tool.
func (c *toolUser) readOnly() map[string]bool {
	tools := map[string]bool{}
	for tool, err := range c.Tools(c.t.Context(), nil) {
		testkit.Check(c.t, err)
		tools[tool.Name] = tool.Annotations.ReadOnlyHint
	}
	return tools
}

func TestMCPClientFromNpmGetsAChartOfALargeCSV(t *testing.T) {
	u := newOwner(t)
	u.needs("nodejs", "node")
	realPath := func(program string) string {
		path, err := filepath.EvalSymlinks(testkit.Require(t, program, "run .ci/install"))
		testkit.Check(t, err)
		return path
	}
	science := filepath.Dir(realPath("science-python"))
	u.path = append([]string{science}, u.path...)
	// .ci/install keeps npm's packages beside that Python's prefix.
	testkit.Check(t, os.Symlink(filepath.Join(science, "../../agents/node_modules"), u.abs("~/node_modules")))
	u.write("~/analyse.mts", testkit.Read(t, "testdata/mcp/analyse.ts"))
	u.outside("node ~/analyse.mts ~/chart.png --ro " + filepath.Dir(science))
	chart, err := png.DecodeConfig(strings.NewReader(u.read("~/chart.png")))
	testkit.Check(t, err)
	equal(t, chart.Width > 400, true)
	testkit.Write(t, filepath.Join(t.ArtifactDir(), "chart.png"), u.read("~/chart.png"))
}

func TestMCPFileTools(t *testing.T) {
	u := newOwner(t)
	u.needs("diffutils", "cmp")
	var picture bytes.Buffer
	testkit.Check(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	u.write("dot", picture.String())
	u.outside("printf hunter22 | hutch secret set WORD")
	c := u.mcp(nil, "--reveal", "WORD")
	equal(t, fmt.Sprint(c.readOnly()), "map[ask_user:true delegate:false diff:true edit:false list:true merge:false process_kill:false process_list:true "+
		"process_logs:true process_start:false read:true run_code:false sandbox:false upload:false write:false]")
	equal(t, u.states(), "")

	c.must("write", arguments{"path": "d/f", "content": "one\r\n******\r\none\r\n"})
	c.refused("edit", arguments{"path": "d/f", "old_text": "one", "new_text": "1"}, "2 times")
	c.refused("edit", arguments{"path": "d/f", "old_text": "two", "new_text": "2"}, "not in the file")
	c.must("edit", arguments{"path": "d/f", "old_text": "*\none", "new_text": "*\ntwo"})
	equal(t, u.read("d/f"), "one\r\n******\r\ntwo\r\n")
	c.refused("read", arguments{"path": u.write("~/diary", "private")})
	_, result := c.try("read", arguments{"path": "dot"})
	equal(t, string(result.Content[0].(*sdk.ImageContent).Data), picture.String())

	c.sh(`seq 50000 > n; tr -d '\n' < n > line; head -c 9 /dev/zero > zeros; echo key=$WORD > conf; touch d/$WORD; mkdir many; cd many; touch $(seq 100000 102500)`)
	equal(t, c.must("read", arguments{"path": "n", "offset": 7, "limit": 2}), "7\t7\n8\t8\n[there is more: read on with offset 9]")
	equal(t, c.must("read", arguments{"path": "n", "offset": 50000}), "50000\t50000\n")
	c.refused("read", arguments{"path": "n", "offset": 50001}, "only 50000 lines")
	contains(t, c.must("read", arguments{"path": "line"}), "more bytes in this line")
	c.refused("read", arguments{"path": "d"}, "use list")
	c.refused("read", arguments{"path": "zeros"}, "binary")
	equal(t, len(c.refused("read", arguments{"path": "n", "offset": strings.Repeat("x", 1<<20)})) < 5000, true)

	long := c.must("list", arguments{"path": "many"})
	contains(t, long, "100000 (0 bytes)", "102500 (0 bytes)")
	lacks(t, long, "101250")
	whole := regexp.MustCompile(`all of it is in (\S+)]`).FindStringSubmatch(long)[1]
	contains(t, c.must("read", arguments{"path": whole, "offset": 1252, "limit": 1}), "101250")

	equal(t, c.must("read", arguments{"path": "conf"}), "1\tkey=********\n")
	contains(t, c.must("list", arguments{"path": "d"}), "******** (0 bytes)")
	contains(t, c.must("run_code", arguments{"code": "import os; os.environ['WORD']"}), "'********'")
	c.sh("ln -s /absent/$WORD dangling")
	lacks(t, c.refused("read", arguments{"path": "dangling"})+c.refused("write", arguments{"path": "dangling", "content": ""})+c.must("list", nil), "hunter22")
	c.refused("edit", arguments{"path": "conf", "old_text": "key", "new_text": "k"}, "holds a secret")
	equal(t, u.read("conf"), "key=hunter22\n")
	c.refused("diff", nil, "not a copy")
	c.refused("ask_user", arguments{"question": "Well?"}, "ask in your reply")
	equal(t, c.end(), "")
	equal(t, u.states(), "")
}

func TestMCPUploadReadsOnlyPlainFilesOfNamedFolders(t *testing.T) {
	u := newOwner(t)
	for _, name := range []string{"~/in/sub/ok", "~/in/.env", "~/in/.dir/f", "~/in/shut/f", "~/inn", "~/diary", "shut"} {
		u.write(name, "words of "+name)
	}
	u.outside("cd ~/in; ln -s ../diary out; ln -s .env within; ln -s .dir dir")
	testkit.Check(t, syscall.Mkfifo(u.abs("~/in/pipe"), 0o600))
	c := u.mcp(nil, "--upload-from", "~/in", "--upload-from", ".", "--hide", "shut", "--hide", "~/in/shut")
	contains(t, c.must("upload", arguments{"host_path": u.abs("~/in/sub/ok")}), "words of ~/in/sub/ok")
	for path, why := range map[string]string{
		"in/.env": "hidden", "in/.dir/f": "hidden", "in/out": "link", "in/within": "link", "in/dir/f": "link", "in/pipe": "wrong type",
		"in/../diary": "no folder", "inn": "no folder", "project/shut": "policy hides", "in/shut/f": "policy hides",
	} {
		c.refused("upload", arguments{"host_path": u.home + "/" + path}, why)
	}
	contains(t, c.must("upload", arguments{"name": "../x.bin", "base64": base64.StdEncoding.EncodeToString([]byte("\x00\xff"))}), "_uploaded/x.bin")
	equal(t, u.read("_uploaded/x.bin"), "\x00\xff")
	c.refused("upload", arguments{"name": "x", "base64": "!"}, "base64")
	u.mcp(nil).refused("upload", arguments{"host_path": u.abs("~/in/sub/ok")}, "--upload-from")
	contains(t, u.call("mcp", "--upload-from", u.home).stderr, "hutch's own state")
}

func TestMCPCallsGetOnlyWhatTheUserGranted(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	api := serveKeyEcho(t)
	u.write("~/.config/hutch/config.toml", "[boost]\nmemory = '700m'\n")
	u.outside("for name in LENT OWN OTHER; do echo real-$name | hutch secret set $name --host api.test; done")
	c := u.mcp(nil, append(api.flags, "--lend", "LENT@api.test", "--secret", "OWN", "--memory", "300m", "--rw", u.abs("~/.config/hutch"))...)
	const fetch = `curl -sf -H "Authorization: Bearer $LENT" https://api.test/; env`
	lacks(t, c.must("run_code", arguments{"code": fetch, "language": "shell", "secrets": []string{"LENT", "OWN"}}), "real-")
	equal(t, <-api.seen, "Bearer real-LENT")
	lacks(t, c.sh(fetch), "LENT=")
	lacks(t, <-api.seen, "real-")
	for _, name := range []string{"OTHER", "LENT@other.test", "OWN@other.test"} {
		c.refused("run_code", arguments{"code": "true", "secrets": []string{name}}, "not granted")
		c.refused("process_start", arguments{"command": "true", "secrets": []string{name}}, "not granted")
	}
	c.refused("run_code", arguments{"code": "curl -sf http://other.test"}, "--allow other.test")

	contains(t, c.must("sandbox", nil), "memory_mib 300", "memory_mib 700", "LENT@api.test", "lately refused: other.test")
	c.refused("sandbox", arguments{"memory_mib": 701}, "ceiling of 700")
	c.refused("sandbox", arguments{"allow": "other.test"})
	c.must("sandbox", arguments{"memory_mib": 700})
	equal(t, u.stats(decode[[]hutch.Sandbox](u, "ls")[0].Name).Limits.Memory, 700<<20)
	c.must("write", arguments{"path": u.abs("~/.config/hutch/config.toml"), "content": "[boost]\nmemory = '900m'\n"})
	c.refused("sandbox", arguments{"memory_mib": 900}, "hutch trust")
}

func TestMCPProcessesProgressAndCancelling(t *testing.T) {
	u := newOwner(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := u.mcp(&sdk.ClientOptions{ProgressNotificationHandler: func(context.Context, *sdk.ProgressNotificationClientRequest) { cancel() }})
	c.must("run_code", arguments{"code": "import time; kept = 42"})
	endless := &sdk.CallToolParams{Name: "run_code", Arguments: arguments{"code": "time.sleep(600)"}}
	endless.SetProgressToken("endless")
	_, _ = c.CallTool(ctx, endless)
	equal(t, ctx.Err(), context.Canceled)
	c.must("run_code", arguments{"code": "echo a", "restart": true})
	c.must("run_code", arguments{"code": "echo a", "language": "bash", "restart": true})
	contains(t, c.must("run_code", arguments{"code": "print(kept)", "timeout": 20}), "42")
	c.refused("run_code", arguments{"code": "print(kept)", "restart": true}, "NameError")
	contains(t, c.must("run_code", arguments{"restart": true}), "python context is restarted")
	long := c.sh("seq 100000")
	contains(t, long, "1\n2\n", "\n100000")
	lacks(t, long, "\n50000\n")

	var id int
	_, err := fmt.Sscanf(c.must("process_start", arguments{"command": "seq 5; sleep 600"}), "started process %d", &id)
	testkit.Check(t, err)
	testkit.Eventually(t, "it prints", func() bool {
		return strings.HasSuffix(c.must("process_logs", arguments{"id": id, "lines": 2}), "[3 earlier lines]\n4\n5\n")
	})
	equal(t, c.must("process_list", nil), fmt.Sprintf("process %d, running: \"seq 5; sleep 600\"\n", id))
	c.must("process_kill", arguments{"id": id})
	contains(t, c.must("process_list", nil), "exited")
	c.refused("process_kill", arguments{"id": 999}, "process_list")

	// A client that leaves in the middle of a call.
	go c.CallTool(t.Context(), &sdk.CallToolParams{Name: "run_code", Arguments: arguments{"code": "touch began; sleep 600"}}) //nolint:errcheck // it gets no answer
	testkit.Eventually(t, "it begins", func() bool { _, err := os.Stat(u.abs("began")); return err == nil })
	c.end()
	equal(t, u.states(), "")
}

func TestMCPMergesJustWhatTheUserApproved(t *testing.T) {
	u := newOwner(t)
	u.write("a", "old\n")
	u.gitInit()
	u.outside("printf hunter22 | hutch secret set WORD")
	var asked string
	var answer func() any
	asking := &sdk.ClientOptions{ElicitationHandler: func(_ context.Context, request *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
		asked = request.Params.Message
		return &sdk.ElicitResult{Action: "accept", Content: arguments{"answer": answer()}}, nil
	}}
	c := u.mcp(asking, "--copy", "--name", "box", "--reveal", "WORD")
	c.sh("echo new > a; echo $WORD > $WORD")
	diff := c.must("diff", nil)
	contains(t, diff, "modified a (+1 -1)", "\n+new", "\n+********")
	lacks(t, diff, "hunter22")
	c.sh("rm $WORD; git commit -qam second")

	answer = func() any { return false }
	contains(t, c.must("merge", nil), "did not approve")
	contains(t, asked, `modified "a"`, `"second"`)
	answer = func() any { u.in("box", "echo sly > a"); return true }
	c.refused("merge", nil, "has changed since")
	unasked := &sdk.CallToolParams{Name: "merge", RequestState: "guess", InputResponses: sdk.InputResponseMap{
		"answer": &sdk.ElicitResult{Action: "accept", Content: arguments{"answer": true}},
	}}
	result, err := c.CallTool(t.Context(), unasked)
	equal(t, err == nil && result.IsError, true)
	u.mcp(nil, "--name", "box").refused("merge", nil, "hutch stop box && hutch merge box")
	equal(t, u.read("a"), "old\n")
	answer = func() any { return true }
	contains(t, c.must("merge", nil), "merged")
	equal(t, u.read("a"), "sly\n")
	contains(t, c.must("diff", nil), "nothing has changed")

	standing := u.mcp(nil, "--name", "box", "--auto-merge")
	standing.sh("echo plain > a")
	standing.must("merge", nil)
	standing.sh(`echo flagged > a; mkdir -p .github/workflows; touch .github/workflows/ci.yml; printf '\0' > binary`)
	standing.refused("merge", nil, "approval")
	equal(t, u.read("a"), "plain\n")
	lacks(t, standing.end(), "the copy is kept")
	answer = func() any { u.in("box", "true"); return true }
	c.refused("merge", nil, "has changed since")
	answer = func() any { return true }
	c.must("merge", nil)
	contains(t, asked, `FLAGGED ".github/workflows/ci.yml"`)
	equal(t, u.read("a")+u.read("binary"), "flagged\n\x00")

	answer = func() any { return "blue" }
	equal(t, c.must("ask_user", arguments{"question": "Which?", "choices": []string{"red", "blue"}}), "blue")
}

func TestMCPKeepsOnlyNamedSandboxesAndWork(t *testing.T) {
	u := newOwner(t)
	u.needs("git", "git")
	count := func() int { return len(decode[[]hutch.Sandbox](u, "ls")) }
	living, killed := u.mcp(nil), u.mcp(nil)
	living.must("write", arguments{"path": "~/mine", "content": "here"})
	killed.must("list", nil)
	testkit.Check(t, killed.server.Process.Kill())
	killed.end()
	equal(t, count(), 2)
	u.mcp(nil).end()
	equal(t, count(), 1)
	contains(t, living.must("read", arguments{"path": "~/mine"}), "here")
	testkit.Check(t, living.server.Process.Signal(syscall.SIGTERM))
	testkit.Check(t, living.server.Wait())
	equal(t, count(), 0)

	working := u.mcp(nil, "--copy")
	working.must("write", arguments{"path": "work", "content": "done"})
	contains(t, working.end(), "is kept for its unmerged work")
	u.must("merge", decode[[]hutch.Sandbox](u, "ls")[0].Name)
	equal(t, u.read("work"), "done")

	flags := []string{"--name", "box", "--net", "ask", "--hide", "work", "-e", "A=1", "--idle", "never"}
	for range 2 {
		named := u.mcp(nil, flags...)
		contains(t, named.must("sandbox", nil), "network: ask")
		named.end()
	}
	u.mcp(nil, "--name", "box", "--copy", "--deny", "api.test").refused("list", nil, "--workspace copy", "--deny api.test", "hutch set box")
	u.mcp(nil, "--name", "box", "-C", "..").refused("list", nil, "is a sandbox of "+u.project)
	u.mcp(nil, "--name", "box", "--background").refused("list", nil, "--net list")

	quiet := u.mcp(nil, "--background", "--isolation", "strict")
	lacks(t, fmt.Sprint(quiet.readOnly()), "merge", "ask_user")
	contains(t, quiet.must("sandbox", nil), "network: list")
}
