//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch/internal/testkit"
)

// A documentedLimit is tried at its usual size, which must work, and at ten times the limit, which must be refused.
type documentedLimit struct {
	what string
	// limit is a little under the documented one where ten times that would meet an outer limit first.
	usual, limit int
	// says is part of the refusal.
	says string
	// try returns the refusal, or "".
	try func(size int) string
}

// tryTenfold also checks after each refusal that kept returns what it did before.
func tryTenfold(t *testing.T, kept func() string, limits []documentedLimit) {
	t.Helper()
	for _, l := range limits {
		if refusal := l.try(l.usual); refusal != "" {
			t.Errorf("%s of %d is refused: %.500s", l.what, l.usual, refusal)
		}
		before := kept()
		// A long one would be an echo of the input.
		if refusal := l.try(10 * l.limit); !strings.Contains(refusal, l.says) || len(refusal) > 2000 {
			t.Errorf("%s of %d: want a short refusal with %q, got %d bytes: %.500s", l.what, 10*l.limit, l.says, len(refusal), refusal)
		}
		if after := kept(); after != before {
			t.Errorf("%s: the refusal has changed %.500q into %.500q", l.what, before, after)
		}
	}
}

func letters(count int) string { return strings.Repeat("x", count) }

// numbered repeats a format that takes the number.
func numbered(count int, format, between string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, between)
}

// padded ends a text with a comment, up to a size.
func padded(text string, size int) string { return text + "\n#" + letters(size-len(text)-3) + "\n" }

// upTo asks for something until it has done so count times in all, and returns the last refusal.
func upTo(ask func(number int) string) func(count int) string {
	asked := 0
	return func(count int) (refusal string) {
		for ; asked < count; asked++ {
			refusal = cmp.Or(ask(asked), refusal)
		}
		return refusal
	}
}

// refusal returns what a hutch command says if it fails.
func (u *user) refusal(stdin string, args ...string) string {
	command := u.command(u.hutch, args...)
	command.Stdin = strings.NewReader(stdin)
	if r := u.finish(command); r.status != 0 {
		return fmt.Sprint("status ", r.status, ": ", r.stdout, r.stderr)
	}
	return ""
}

// sparse makes a file that takes no room.
func (u *user) sparse(path string, size int) string {
	path = u.write(path, "")
	testkit.Check(u.t, os.Truncate(path, int64(size)))
	return path
}

// unless2xx takes an answer that begins with its status.
func unless2xx(answer string) string {
	if strings.HasPrefix(answer, "2") {
		return ""
	}
	return answer
}

type endlessLetters struct{}

func (endlessLetters) Read(data []byte) (int, error) { return copy(data, letters(len(data))), nil }

// offer announces a body, and sends it only if the server asks for it. Letters in the place of %s bring it to its size.
func (d *daemon) offer(method, address, body string, size int, headers ...string) string {
	t := d.u.t
	head, tail, _ := strings.Cut(body, "%s")
	filling, kind := io.LimitReader(endlessLetters{}, int64(size-len(head+tail))), "application/json"
	if head == "" {
		kind = "application/octet-stream"
	}
	r, err := http.NewRequestWithContext(t.Context(), method, address, io.MultiReader(strings.NewReader(head), filling, strings.NewReader(tail)))
	testkit.Check(t, err)
	headers = append([]string{"Authorization", "Bearer " + d.key, "Expect", "100-continue", "Content-Type", kind}, headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	transport := d.anyHost()
	defer transport.CloseIdleConnections()
	r.ContentLength, transport.ExpectContinueTimeout = int64(size), 1<<40
	response, err := transport.RoundTrip(r)
	testkit.Check(t, err)
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return unless2xx(fmt.Sprint(response.StatusCode, " ", string(reply)))
}

func TestTenTimesTheLimitsOfAPolicy(t *testing.T) {
	u := newRepository(t)
	server := testkit.ServeTLS(t, sayOK)
	run := func(flags ...string) string {
		return u.refusal("", append(append([]string{"run"}, flags...), "true")...)
	}
	with := func(policy string) string { return run("--policy", u.write("~/policy.toml", policy)) }
	tryTenfold(t, func() string { return u.outside("git status --short; hutch ls") }, []documentedLimit{
		{"a policy file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return with(padded("", n)) }},
		{"config.toml", 1 << 20, 1 << 20, "1024 KiB", func(n int) string {
			defer os.Remove(u.write("~/.config/hutch/config.toml", padded("", n)))
			return run()
		}},
		{"a rule", 2 << 10, 2 << 10, "at most 2048 bytes", func(n int) string { return run("--allow", "GET a.test/"+letters(n-11)) }},
		{"the allows", 20000, 20000, "1024 KiB", func(n int) string { return with("allow = [" + numbered(n, "'h%d.test'", ",") + "]") }},
		{"the denies", 20000, 20000, "1024 KiB", func(n int) string { return with("deny = [" + numbered(n, "'h%d.test'", ",") + "]") }},
		{"a host name", 253, 253, "at most", func(n int) string { return run("--deny", strings.Repeat("a.", (n-5)/2)+"xtest") }},
		{"a variable", 127 << 10, 100 << 10, "128 KiB", func(n int) string { return run("--env-file", u.write("~/env", "A="+letters(n))) }},
		{"--env-file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return run("--env-file", u.write("~/env", padded("A=1", n))) }},
		{"--ca", 2 << 20, 2 << 20, "2048 KiB", func(n int) string { return run("--ca", u.write("~/ca.pem", padded(testkit.Read(t, server.CA), n))) }},
		{"a name", 200, 200, "200 bytes", func(n int) string { return run("--name", letters(n)) }},
		{"the services", 2, 16, "over 500 keys", func(n int) string {
			u.needs("python3", "python3")
			return with(numbered(n, "[services.s%d]\ncommand = ['python3', '-m', 'http.server']\nport = 8000", "\n"))
		}},
		{"HTTP headers", 200 << 10, 256 << 10, "over 256 KiB", func(n int) string {
			u.write("~/shared/headers", numbered(n>>10, "X-%04d: "+letters(1010), "\n"))
			// curl sends no more than 1 MiB of them.
			const send = `exec 3<>/dev/tcp/plain.test/80; (trap '' PIPE; printf 'GET / HTTP/1.1\r\nHost: plain.test\r\n'; sed 's/$/\r/' "$0"; printf '\n\r\n') >&3 2>/dev/null &
				read -r _ status _ <&3; echo $status; test $status = 200`
			return u.refusal("", "run", "--route=plain.test:80="+testkit.ServeHTTP(t, sayOK), "--ro", u.abs("~/shared"), "bash", "-c", send, u.abs("~/shared/headers"))
		}},
		{"a copy", 1 << 20, 1 << 30, "too-large", func(n int) string {
			defer os.Remove(u.sparse("large", n))
			return run("--copy")
		}},
		{"an image's layers", 127, 127, "1 to 127", func(n int) string {
			layer := testkit.Tar(t, testkit.File{Name: "file"})
			list := func(entry string) string { return strings.Repeat(entry+",", n-1) + entry }
			config := fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%s]}}`, runtime.GOARCH, list(fmt.Sprintf(`"sha256:%x"`, sha256.Sum256(layer))))
			u.write("~/image.tar", string(testkit.Tar(t, testkit.File{Name: "layer.tar", Content: string(layer)}, testkit.File{Name: "config.json", Content: config},
				testkit.File{Name: "manifest.json", Content: `[{"Config": "config.json", "Layers": [` + list(`"layer.tar"`) + "]}]"})))
			return u.refusal("", "image", "import", u.abs("~/image.tar"), "layered")
		}},
	})
}

func TestTenTimesTheLimitsOfALastingSandbox(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	u.outside("printf first-value | hutch secret set WORD; printf first-value | hutch secret set FILE --file '~/file'")
	kept := func() string {
		return u.outside("hutch secret ls; hutch exec box ls; hutch run --reveal WORD --reveal FILE sh -c 'echo $WORD | cksum; cksum ~/file'; ls")
	}
	tryTenfold(t, kept, []documentedLimit{
		{"a secret", 16 << 10, 16 << 10, "16384 bytes", func(n int) string { return u.refusal(letters(n), "secret", "set", "WORD") }},
		{"a secret file", 64 << 10, 64 << 10, "64 KiB", func(n int) string { return u.refusal(letters(n), "secret", "set", "FILE", "--file", "~/file") }},
		{"a scope", 20, 1000, "at most 1000 secrets", func(n int) string {
			return u.refusal("", "secret", "import", u.write("~/env", numbered(n, "S%d=made-up-value", "\n")), "--scope=shared:many")
		}},
		{"a name", 200, 200, "200 bytes", func(n int) string { return u.refusal("", "fork", "box", letters(n)) }},
		{"what cp brings out", 1 << 20, 1 << 30, "too-large", func(n int) string {
			u.in("box", fmt.Sprintf(`python3 -c 'open("large", "w").truncate(%d)'`, n))
			return u.refusal("", "cp", "box:large", fmt.Sprint("large-", n))
		}},
		{"code", 8 << 20, 8 << 20, "8 MiB", func(n int) string { return u.refusal(padded("1", n), "code", "box", "-l", "python", "-") }},
	})
}

func TestTenTimesTheLimitsOfAPlan(t *testing.T) {
	u := newPlanner(t)
	plans := 0
	plan := func(text string, flags ...string) string {
		plans++
		return u.refusal("", append([]string{"plan", u.write(fmt.Sprintf("~/p%d.toml", plans), text)}, flags...)...)
	}
	const task = "[[task]]\nid = 'a'\ncommand = 'true'\n"
	number := func(format string) func(int) string {
		return func(n int) string { return plan(fmt.Sprintf(format, n)) }
	}
	tryTenfold(t, func() string { return u.outside("git status --short; " + allRefs) }, []documentedLimit{
		{"a file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return plan(padded(task, n)) }},
		{"its keys", 2, 10000, "10000 keys", func(n int) string { return plan(task + strings.Repeat("[[task]]\nid='b'\ncommand='true'\n", n/3)) }},
		{"an id", 24, 24, "24", func(n int) string { return plan("[[task]]\ncommand = 'true'\nid = '" + letters(n) + "'") }},
		{"an input", 100 << 10, 100 << 10, "100 KiB", func(n int) string { return plan(task + "inputs = ['" + letters(n) + "']") }},
		{"the tasks", 2, 1000, "1000", func(n int) string { return plan(task + "inputs = [" + numbered(n, "'%d'", ",") + "]") }},
		{"the retries", 10, 10, "10", number(task + "check = 'true'\nretries = %d")},
		{"the attempts", 2, 16, "16", number(task + "attempts = %d")},
		{"the limits", 256, 256, "256", number(task + "[limits]\nrunning = %d")},
		{"the delegations", 100, 100, "100", number(task + "[limits]\ndelegations = %d")},
		{"the depth", 4, 4, "4", number(task + "[limits]\ndepth = %d")},
		{"the limit on tasks", 100000, 100000, "100000", number(task + "[limits]\ntasks = %d")},
	})
}

func TestTenTimesTheLimitsOfTheTools(t *testing.T) {
	u := newOwner(t)
	u.write("notes", "first")
	c := u.mcp(nil, "--upload-from", filepath.Dir(u.write("~/in/large", "")))
	call := func(tool string, in func(int) arguments) func(int) string {
		return func(n int) string {
			result, err := c.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: in(n)})
			if err != nil || !result.IsError {
				return strings.TrimSuffix(fmt.Sprint(err), "<nil>")
			}
			return result.Content[0].(*sdk.TextContent).Text
		}
	}
	tryTenfold(t, func() string { return c.sh("cat notes") }, []documentedLimit{
		{"code", 1 << 20, 1 << 20, "1048576", call("run_code", func(n int) arguments { return arguments{"code": padded("1", n), "language": "python"} })},
		{"a timeout", 3600, 3600, "3600", call("run_code", func(n int) arguments { return arguments{"code": "1", "timeout": n} })},
		{"the secrets", 0, 32, "32", call("run_code", func(n int) arguments {
			return arguments{"code": "1", "secrets": strings.Fields(numbered(n, "S%d", " "))}
		})},
		{"a command", 64 << 10, 64 << 10, "65536", call("process_start", func(n int) arguments { return arguments{"command": padded("true", n)} })},
		{"a listing's depth", 5, 5, "5", call("list", func(n int) arguments { return arguments{"path": ".", "depth": n} })},
		{"a file of the host's", 1 << 20, 1 << 30, "over 1 GiB", call("upload", func(n int) arguments { return arguments{"host_path": u.sparse("~/in/large", n)} })},
		{"a file to edit", 1 << 20, 16 << 20, "16 MiB", call("edit", func(n int) arguments {
			testkit.Check(t, os.Truncate(u.write("large", letters(1<<20-3)+"old"), int64(n)))
			return arguments{"path": "large", "old_text": "old", "new_text": "new"}
		})},
	})
}

func TestTenTimesTheLimitsOfTheServer(t *testing.T) {
	owner, ada, _ := newAcme(t, "--max-sandboxes=3")
	const box = "/v1/sandboxes/box"
	ada.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	ada.ok("PUT", box+"/file?path=notes", "first")
	ada.visitor().serveApp("box")
	_, origin, cookie := ada.previewLink("box", `{"port": 8000}`)
	tryTenfold(t, func() string { return ada.ok("GET", box+"/file?path=notes", "") }, []documentedLimit{
		{"a JSON body", 1 << 20, 1 << 20, "413", func(n int) string {
			return ada.offer("POST", ada.url+box+"/exec", `{"args": ["true"], "stdin": "%s"}`, n)
		}},
		{"code", 1 << 20, 8 << 20, "413", func(n int) string { return ada.offer("POST", ada.url+box+"/code", `{"code": "#%s"}`, n) }},
		{"an MCP message", 1 << 20, 32 << 20, "413", func(n int) string {
			return ada.offer("POST", ada.url+box+"/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"_meta": {"a": "%s"}}}`, n, "Accept", "application/json, text/event-stream")
		}},
		{"an upload", 1 << 20, 1 << 30, "413", func(n int) string { return ada.offer("POST", ada.url+box+"/uploads?file=large", "%s", n) }},
		{"a file", 5, 16 << 30, "413", func(n int) string { return ada.offer("PUT", ada.url+box+"/file?path=notes", "%s", n) }},
		{"headers", 60 << 10, 64 << 10, "431", func(n int) string {
			conn, err := net.Dial("tcp", strings.TrimPrefix(ada.url, "http://"))
			testkit.Check(t, err)
			defer conn.Close()
			// The server answers before it has read them all, and package http would drop that answer.
			go func() {
				_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nX-API-Key: %s\r\nX-Long: %s\r\n\r\n", box, conn.RemoteAddr(), ada.key, letters(n))
			}()
			line, err := bufio.NewReader(conn).ReadString('\n')
			testkit.Check(t, err)
			return unless2xx(strings.TrimPrefix(line, "HTTP/1.1 "))
		}},
		{"a name", 200, 200, "200", func(n int) string {
			return unless2xx(ada.answer("POST", "/v1/sandboxes", `{"name": "`+letters(n)+`"}`))
		}},
		{"--max-sandboxes", 1, 3, "429", upTo(func(int) string { return unless2xx(ada.answer("POST", "/v1/sandboxes", "{}")) })},
		{"a member's keys", 99, 100, "at most 100 keys", upTo(func(i int) string {
			return unless2xx(owner.answer("POST", acme+"/keys", fmt.Sprintf(`{"name": "k%d", "scopes": ["run"]}`, i)))
		})},
		{"a request for a preview", 1 << 20, 1 << 30, "413", func(n int) string {
			return ada.offer("POST", origin, "%s", n, "Authorization", "", "Cookie", cookie)
		}},
		{"the days of usage", 366, 366, "366", func(n int) string { return unless2xx(owner.answer("GET", fmt.Sprint(acme, "/usage?days=", n), "")) }},
	})
}

func TestTenTimesTheLimitsOfE2B(t *testing.T) {
	u := newOwner(t)
	d := u.hutchd()
	c := d.envdClient()
	box := "/sandboxes/" + c.SandboxID
	c.upload("notes", "first")
	post := func(path, format string, fill func(int) any) func(int) string {
		return func(n int) string { return unless2xx(d.answer("POST", path, fmt.Sprintf(format, fill(n)))) }
	}
	text, count := func(n int) any { return letters(n) }, func(n int) any { return n }
	network := func(body string) string { return unless2xx(d.answer("PUT", box+"/network", body)) }
	headers := func(list string) string {
		return network(`{"rules": {"a.test": [{"transform": {"headers": {` + list + `}}}]}}`)
	}
	start := func(tag, argument string) string {
		request, _ := json.Marshal(arguments{"tag": tag, "process": arguments{"cmd": "true", "args": strings.Fields(argument)}})
		if answer := c.stream("Start", connectFrame(string(request))); strings.Contains(answer, `"error"`) {
			return answer
		}
		return ""
	}
	tryTenfold(t, func() string { return c.send("GET", "/files?path=notes", "") }, []documentedLimit{
		{"a request", 1 << 20, 1 << 20, "413", func(n int) string {
			return d.offer("POST", d.url+box+"/timeout", `{"timeout": 600, "unknown": "%s"}`, n)
		}},
		{"metadata", 100 << 10, 100 << 10, "128 KiB", post("/sandboxes", `{"metadata": {"a": %q}}`, text)},
		{"variables", 100 << 10, 100 << 10, "128 KiB", post("/sandboxes", `{"envVars": {"A": %q}}`, text)},
		{"a timeout", 24 * 3600, 24 * 3600, "86400", post(box+"/timeout", `{"timeout": %d}`, count)},
		{"an idempotency key", 255, 255, "255 bytes", func(n int) string {
			return unless2xx(d.answer("POST", "/sandboxes", "{}", "Idempotency-Key", letters(n)))
		}},
		{"a snapshot's name", 128, 128, "128", post(box+"/snapshots", `{"name": %q}`, text)},
		{"a snapshot's tag", 64, 64, "cannot name a snapshot", post(box+"/snapshots", `{"name": "a:%s"}`, text)},
		{"a page", 100, 100, "1 to 100", func(n int) string { return unless2xx(d.answer("GET", fmt.Sprint("/v2/sandboxes?limit=", n), "")) }},
		{"the forks", 1, 20, "1 to 20", post(box+"/fork", `{"count": %d}`, count)},
		{"the network's hosts", 4095, 4096, "4096", func(n int) string {
			return network(`{"denyOut": ["0.0.0.0/0"], "allowOut": [` + numbered(n, `"h%d.test"`, ",") + "]}")
		}},
		{"a host's headers", 32, 32, "over 32", func(n int) string { return headers(numbered(n, `"X-%d": "value"`, ",")) }},
		{"a header's value", 16 << 10, 16 << 10, "KiB", func(n int) string { return headers(`"X-Long": "` + letters(n) + `"`) }},
		{"a context's cwd", 100, 4096, "4096", func(n int) string {
			return unless2xx(c.send("POST", "/contexts", `{"language": "bash", "cwd": "/tmp`+strings.Repeat("/.", n/2)+`"}`))
		}},
		{"a tag", 128, 128, "128 bytes", func(n int) string { return start(letters(n), "") }},
		{"a command", 100 << 10, 800 << 10, "1 MiB", func(n int) string { return start("", strings.Repeat(letters(1023)+" ", n>>10)) }},
		{"an upload", 5, 16 << 30, "413", func(n int) string {
			return d.offer("POST", d.url+"/files?path=notes", "%s", n, "Authorization", "", "E2b-Sandbox-Id", c.SandboxID, "X-Access-Token", c.EnvdAccessToken)
		}},
		{"a file's metadata", 1000, 4096, "4096 bytes", func(n int) string { return unless2xx(c.upload("notes", fmt.Sprint(n), "X-Metadata-A", letters(n))) }},
		{"the watches", 32, 32, "has 32 already", upTo(func(int) string { return unless2xx(c.filesystem("CreateWatcher", `{"path": "/tmp"}`)) })},
	})
}

func TestTenTimesTheLimitsOfAPush(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	host := serveGit(u, "git.test")
	u.write("~/.git-credentials", "https://ada:"+gitToken+"@git.test\n")
	u.outside("git config --global credential.helper store; git remote add origin https://git.test/acme/app.git")
	tryTenfold(t, func() string { return u.outside("git -C " + host.dir + "/acme/app.git for-each-ref") }, []documentedLimit{
		{"the refs", 3, 1000, "over 1000 refs", func(n int) string {
			// git itself takes a minute to match 10,000 refs.
			script := fmt.Sprintf(`{ seq -f "006c%040d $(git rev-parse HEAD) refs/heads/agent/%%05g" %d | tr -d '\n'; printf 0000; git pack-objects -q --stdout; } >/tmp/push
				curl -sS --fail-with-body -H 'Content-Type: application/x-git-receive-pack-request' --data-binary @/tmp/push https://git.test/acme/app.git/git-receive-pack`, 0, n)
			return u.refusal("", slices.Concat([]string{"run", "--push=agent/*"}, host.Flags("git.test"), []string{"sh", "-c", script})...)
		}},
	})
	equal(t, u.outside("git -C "+host.dir+"/acme/app.git for-each-ref refs/heads/agent | wc -l"), "3")
}

func TestTenTimesTheLimitOfTheGateway(t *testing.T) {
	g := newGateway(newOwner(t), reportsUsage)
	tryTenfold(t, g.owner.modelUsage, []documentedLimit{
		{"a request", 1 << 20, 64 << 20, "413", func(n int) string {
			g.in("dev", fmt.Sprintf(`printf '{}' > body; python3 -c 'open("body", "a").truncate(%d)'`, n))
			if answer := g.curl("dev", `-X POST -T body -H "x-api-key: $ANTHROPIC_API_KEY" `+anthropicURL); !strings.HasSuffix(answer, " 200") {
				return answer
			}
			return ""
		}},
	})
}
