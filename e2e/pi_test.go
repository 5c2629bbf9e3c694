//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// piUser runs Pi on the host, with the extension installed as a package.
type piUser struct{ *user }

func newPiUser(t *testing.T) piUser {
	u := piUser{user: newOwner(t)}
	u.needs("Node.js 24", "node")
	u.needs("npm's @earendil-works/pi-coding-agent", "pi")
	u.needs("findutils and coreutils", "xargs", "cut", "mktemp")
	extension, err := filepath.Abs("../integrations/pi")
	testkit.Check(t, err)
	u.install(extension)
	u.setenv("ANTHROPIC_API_KEY="+realKey, "PI_OFFLINE=1")
	return u
}

func (u piUser) install(folder string) {
	u.write("~/.pi/agent/settings.json", fmt.Sprintf(`{"packages": [%q]}`, folder))
}

const piSecret = "made-up-password"

// reveal writes a config.toml that has these settings and reveals piSecret as WORD.
func (u piUser) reveal(settings string) {
	u.outside("echo " + piSecret + " | hutch secret set WORD")
	u.write("~/.config/hutch/config.toml", "version = 1\nreveal = ['WORD']\n"+settings)
}

// plant makes a program that leaves a file named ran in the project.
func (u piUser) plant(path string) string {
	path = u.write(path, "#!/bin/sh\ntouch "+u.abs("ran")+"\n")
	testkit.Check(u.t, os.Chmod(path, 0o755))
	return path
}

func (u piUser) pi(m *model, args ...string) *exec.Cmd {
	url := "https://localhost" + m.Addr[strings.LastIndex(m.Addr, ":"):]
	u.write("~/.pi/agent/models.json", fmt.Sprintf(`{"providers": {"anthropic": {"baseUrl": %q}}}`, url))
	command := u.command(u.root+"/bin/pi", append([]string{"--provider", "anthropic", "--model", "sonnet"}, args...)...)
	command.Env = append(command.Env, "NODE_EXTRA_CA_CERTS="+m.CA)
	return command
}

// piStep is a tool call, with its arguments as JSON, and a regular expression for what the model then hears.
type piStep struct{ tool, input, want string }

// play has the model make the calls, and returns how Pi ended and all that the model heard.
func (u piUser) play(steps []piStep, args ...string) (result, string) {
	u.t.Helper()
	calls := make([]toolCall, len(steps))
	for i, step := range steps {
		calls[i].name = step.tool
		testkit.Check(u.t, json.Unmarshal([]byte(step.input), &calls[i].input))
	}
	m := newModel(u.t, calls...)
	r := u.finish(u.pi(m, append(args, "-p", "go")...))
	equal(u.t, u.succeeded("pi", r), "all done")

	var request struct {
		Messages []struct{ Content json.RawMessage }
	}
	testkit.Check(u.t, json.Unmarshal([]byte(m.transcript), &request))
	var heard []string
	for _, message := range request.Messages {
		var blocks []struct {
			Type    string
			Content any
		}
		if json.Unmarshal(message.Content, &blocks) == nil && len(blocks) > 0 && blocks[0].Type == "tool_result" {
			heard = append(heard, fmt.Sprint(blocks[0].Content))
		}
	}
	if len(heard) != len(steps) {
		u.t.Fatalf("%d results for %d calls", len(heard), len(steps))
	}
	for i, step := range steps {
		if !regexp.MustCompile("(?s)" + step.want).MatchString(heard[i]) {
			u.t.Errorf("%s %s\ngave %q\nwant %s", step.tool, step.input, heard[i][max(0, len(heard[i])-1000):], step.want)
		}
	}
	return r, m.transcript
}

// task writes what the steps need. They must go the same way whatever the wall, and whatever tools are inside.
func (u piUser) task() []piStep {
	var picture bytes.Buffer
	testkit.Check(u.t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	u.write("dot.png", picture.String())
	u.write("src/add.sh", "# adds 2 numbers\necho $(($1 - $2)) # ********\n")
	private := u.write("~/private", "for my eyes only")
	testkit.Check(u.t, os.Symlink(private, u.abs("AGENTS.md")))
	const odd = `-n $(touch pwned) 'a-1-b`
	return []piStep{
		{"ls", `{}`, `dot.png\nsrc/$`},
		{"find", `{"pattern": "*.{sh,png}"}`, `^dot.png\nsrc/add.sh$`},
		{"grep", `{"pattern": "ADDS \\d", "ignoreCase": true, "glob": "src/**", "context": 1}`, `^src/add.sh:1: # adds 2 numbers\nsrc/add.sh-2- echo`},
		{"grep", `{"pattern": "("}`, `regex`},
		{"read", fmt.Sprintf(`{"path": %q, "offset": 2}`, u.abs("src/add.sh")), `^echo`},
		{"edit", `{"path": "src/add.sh", "edits": [{"oldText": " - ", "newText": " + "}]}`, `1 block\(s\) in src/add.sh`},
		{"bash", `{"command": "sh src/add.sh 2 3; exit 3"}`, `^5\n.*exited with code 3$`},
		{"bash", `{"command": "echo a=$WORD > login"}`, `no output`},
		{"edit", `{"path": "login", "edits": [{"oldText": "a=", "newText": "b="}]}`, `holds a secret.*sed -i`},
		{"read", `{"path": "dot.png"}`, `media_type:image/png`},
		{"write", `{"path": "` + odd + `", "content": "--help\n--help\n"}`, `wrote to -n`},
		{"grep", `{"pattern": "--help", "literal": true, "limit": 1}`, `^` + regexp.QuoteMeta(odd) + `:1: --help\n\n\[1 matches limit`},
		{"find", `{"pattern": "pwned"}`, `^No files`},
		{"bash", `{"command": "seq 3000"}`, `^1001\n.*Showing lines 1001-3000 of 3000. Full output: /\S+/pi-bash-`},
		{"bash", `{"command": "wc -l < $(ls ${TMPDIR:-/tmp}/pi-bash-*)"}`, `^3000\n$`},
		{"bash", `{"command": "sleep 60", "timeout": 0.1}`, `timed out after 0.1 seconds`},
		{"read", `{"path": "` + private + `"}`, `(not found|denied).*hutch set pi-\S+ --ro ` + private},
		{"bash", `{"command": "cat ` + private + `"}`, `exited with code 1`},
	}
}

func TestPiDoesATaskThroughTheExtension(t *testing.T) {
	u := newPiUser(t)
	u.needs("ripgrep", "rg")
	u.needs("curl", "curl")
	shared := u.write("~/shared", "for the sandbox too")
	u.needs("diffutils", "cmp")
	u.reveal(fmt.Sprintf("ro = [%q]\nmemory = '256MiB'\n[boost]\nmemory = '512MiB'\n", shared))
	u.path = append([]string{".bin", u.abs(".bin")}, u.path...)
	u.plant(".bin/hutch")
	steps := u.task()
	u.write(".env", "KEY=for my eyes only")
	u.outside("ln -sf .env AGENTS.md")
	r, transcript := u.play(append(steps, []piStep{
		{"bash", `{"command": "echo '#!/bin/sh' > .bin/hutch; echo real"}`, `^real\n$`},
		{"read", `{"path": "` + shared + `"}`, `^for the sandbox too$`},
		{"bash", `{"command": "env; cat /proc/[0-9]*/environ"}`, `HUTCH_SANDBOX=pi-`},
		{"bash", `{"command": "seq 3000 > ~/long"}`, `no output`},
		{"read", `{"path": "~/long"}`, `Use offset=2001`},
		{"write", `{"path": ".pi/extensions/mine.ts", "content": ""}`, `Read-only`},
		{"bash", `{"command": "curl -so /dev/null https://unlisted.test"}`, `refused connect unlisted.test:443.*hutch allow pi-\S+ unlisted.test`},
		{"sandbox", `{"action": "status"}`, `256 MiB memory`},
		{"sandbox", `{"action": "boost"}`, `boosted.*512 MiB memory`},
		{"powershell", `{"command": "ls"}`, `would run on the host`},
	}...), "--tools", "read,write,edit,bash,ls,find,grep,sandbox,powershell")
	lacks(t, transcript, "for my eyes only", realKey)
	contains(t, r.stderr, "hutch allow pi-", "AGENTS.md is ignored")
	contains(t, u.read("src/add.sh"), "$1 + $2")
	contains(t, u.read("login"), "a="+piSecret)
	contains(t, u.states(), "stopped")

	// The control: without the extension, both the file and the key are within reach.
	u.play([]piStep{
		{"read", `{"path": "~/private"}`, `for my eyes only`},
		{"bash", `{"command": "env"}`, realKey},
	}, "--no-extensions")
}

func TestPiWorksInACopyElsewhereWithOnlyBusybox(t *testing.T) {
	u := newPiUser(t)
	steps := u.task()
	u.gitInit()
	busybox := testkit.Require(t, "busybox", "install busybox")
	u.outside("mkdir ~/applets; " + busybox + " --install -s ~/applets")
	u.reveal(fmt.Sprintf("backend = 'landlock'\nro = [%q]\nenv = ['PATH=%[1]s']\n", u.abs("~/applets")))
	steps = append(steps, piStep{"bash", `{"command": "touch $WORD"}`, `no output`})
	r, transcript := u.play(append(steps, piStep{"bash", `{"command": "command -v rg || command -v git || command -v bash || grep --help"}`, `^BusyBox`}),
		"--no-builtin-tools", "-p", "begin", "/pi-sandbox diff")
	contains(t, r.stderr, piSecret)
	lacks(t, transcript, "for my eyes only", piSecret)
	contains(t, u.read("src/add.sh"), "$1 - $2")
	_, name, _ := strings.Cut(strings.TrimSpace(r.stderr), "then hutch merge ")
	u.must("merge", name)
	contains(t, u.read("src/add.sh"), "$1 + $2")
}

// piRPC is a Pi that takes commands as its own user interface would give them.
type piRPC struct {
	t      *testing.T
	model  *model
	stdin  io.Writer
	stdout *bufio.Reader
}

func (u piUser) rpc() piRPC {
	m := newModel(u.t)
	command := u.pi(m, "--mode", "rpc")
	stdin, err := command.StdinPipe()
	testkit.Check(u.t, err)
	stdout, err := command.StdoutPipe()
	testkit.Check(u.t, err)
	testkit.Check(u.t, command.Start())
	u.t.Cleanup(func() {
		stdin.Close()
		_ = command.Wait()
	})
	return piRPC{u.t, m, stdin, bufio.NewReader(stdout)}
}

// until sends a command, and returns all that Pi prints up to a line with the mark.
func (p piRPC) until(mark, command string) (printed string) {
	p.t.Helper()
	fmt.Fprintln(p.stdin, command)
	for {
		line, err := p.stdout.ReadString('\n')
		if printed += line; err != nil {
			p.t.Fatalf("%s: %v\n%s", command, err, printed)
		} else if strings.Contains(line, mark) {
			return printed
		}
	}
}

func (p piRPC) ask(command string) string { return p.until(`"type":"response"`, command) }

func (p piRPC) bang(script string) string {
	return p.ask(fmt.Sprintf(`{"type": "bash", "command": %q}`, script))
}

func TestPiKeepsASandboxForEachConversation(t *testing.T) {
	u := newPiUser(t)
	u.reveal("")
	u.write("AGENTS.md", "Sign in with "+piSecret)
	p := u.rpc()
	p.until(`"agent_settled"`, `{"type": "prompt", "message": "hello"}`)
	contains(t, p.model.transcript, "Sign in with ***")
	lacks(t, p.model.transcript, piSecret)
	contains(t, p.bang("echo first > ~/note; echo $HUTCH_SANDBOX key=$ANTHROPIC_API_KEY."), `"output":"pi-`, "key=.")
	file := regexp.MustCompile(`Full output: (\S+)\]`).FindStringSubmatch(p.bang("seq 50000"))
	if file == nil {
		t.Fatal("long output names no file")
	}
	contains(t, p.bang("wc -l < "+file[1]), `"output":"50000\n"`)
	p.until("begun", `{"type": "bash", "command": "echo be''gun; sleep 600"}`)
	p.until(`"cancelled":true`, `{"type": "abort_bash"}`)
	contains(t, p.until("limits", `{"type": "prompt", "message": "/pi-sandbox boost"}`), "(boosted)")
	original := regexp.MustCompile(`"sessionFile":("[^"]+")`).FindStringSubmatch(p.until("sessionFile", `{"type": "get_state"}`))[1]

	p.ask(`{"type": "clone"}`)
	contains(t, p.bang("cat ~/note; echo forked > ~/note"), `"output":"first\n"`)
	p.ask(`{"type": "new_session"}`)
	contains(t, p.bang("cat ~/note"), "No such file")
	p.ask(`{"type": "switch_session", "sessionPath": ` + original + `}`)
	contains(t, p.bang("cat ~/note"), `"output":"first\n"`)
	equal(t, strings.Count(u.states(), "stopped"), 2)
}

func TestPiRunsNoToolWhenTheExtensionOrHutchFails(t *testing.T) {
	touch := toolCall{"bash", map[string]any{"command": "touch ran"}}
	everyTool := func(want string) []piStep {
		return []piStep{
			{"bash", `{"command": "touch ran"}`, want},
			{"write", `{"path": "ran", "content": ""}`, want},
			{"edit", `{"path": "a", "edits": [{"oldText": "a", "newText": "b"}]}`, want},
			{"read", `{"path": "a"}`, want},
			{"ls", `{}`, want},
			{"find", `{"pattern": "*"}`, want},
			{"grep", `{"pattern": "a"}`, want},
		}
	}
	for name, fail := range map[string]func(u piUser){
		"hutch is missing": func(u piUser) {
			u.path = slices.Delete(u.path, 0, 1)
			u.play(everyTool("Nothing was run.*install hutch"))
		},
		"HUTCH_BIN leads through the project": func(u piUser) {
			testkit.Check(u.t, os.Symlink(u.plant("~/other"), u.abs(".hutch")))
			testkit.Check(u.t, os.Symlink("project/.hutch", u.abs("~/hutch")))
			u.setenv("HUTCH_BIN=" + u.abs("~/hutch"))
			contains(u.t, u.rpc().bang("touch ran"), "Nothing was run", "HUTCH_BIN", "outside the project")
		},
		"the sandbox cannot start": func(u piUser) {
			u.write("~/.config/hutch/config.toml", "version = 1\nmemory = 'plenty'\n")
			contains(u.t, u.rpc().bang("touch ran"), "Nothing was run", "plenty", `"exitCode":125`)
		},
		"the package is gone": func(u piUser) {
			u.install(u.abs("~/gone"))
			// Pi starts without it, so only the flag that the manual gives can help.
			u.succeeded("pi", u.finish(u.pi(newModel(u.t, touch), "--no-builtin-tools", "-p", "go")))
		},
		"the extension does not load": func(u piUser) {
			testkit.Check(u.t, os.CopyFS(u.abs("~/extension"), os.DirFS("../integrations/pi")))
			u.write("~/extension/src/control.ts", "throw new Error('damaged')")
			u.install(u.abs("~/extension"))
			r := u.finish(u.pi(newModel(u.t, touch), "-p", "go"))
			contains(u.t, r.stderr, "damaged")
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newPiUser(t)
			u.write("a", "a")
			fail(u)
			equal(t, u.outside("ls; cat a"), "a\na")
		})
	}
}
