//go:build linux

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// drive requires all the tests of a script in testdata to pass, with npm's clients set to use d.
func (d *daemon) drive(script string, tests int) {
	u, t := d.u, d.u.t
	t.Helper()
	// .ci/install keeps npm's packages beside that Python's prefix.
	python, err := filepath.EvalSymlinks(testkit.Require(t, "science-python", "run .ci/install"))
	testkit.Check(t, err)
	testkit.Check(t, os.Symlink(filepath.Join(python, "../../../agents/node_modules"), u.abs("~/node_modules")))
	u.setenv("E2B_API_URL="+d.url, "E2B_SANDBOX_URL="+d.url, "E2B_API_KEY="+d.key)
	u.write("~/drive.mts", testkit.Read(t, "testdata/"+script))
	// After a refusal, the interpreter's client leaves a timer that would keep Node for a minute.
	contains(t, u.outside("node --test-force-exit --test-reporter=tap ~/drive.mts"), fmt.Sprintf("# pass %d\n", tests))
}

// e2bSandbox makes one with a request of its own.
func (d *daemon) e2bSandbox(body string, headers ...string) *envdClient {
	d.u.t.Helper()
	c := &envdClient{d: d}
	testkit.Check(d.u.t, json.Unmarshal([]byte(d.ok("POST", "/sandboxes", body, headers...)), c))
	return c
}

// answer returns the status, a space and the body.
func (d *daemon) answer(method, path, body string, headers ...string) string {
	status, reply := d.request(method, path, body, headers...)
	return fmt.Sprint(status, " ", reply)
}

// bash returns the lines of the interpreter's answer.
func (c *envdClient) bash(code string) string {
	return c.send("POST", "/execute", fmt.Sprintf(`{"language": "bash", "code": %q}`, code))
}

func TestE2BsClientManagesSandboxes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.needs("nodejs", "node")
	u.needs("python3", "python3")
	u.behindProxy(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "reached", r.Header.Get("X-Say")) })
	d := u.hutchd()
	d.drive("e2b/control.ts", 9)
	equal(t, u.states(), "")
	contains(t, testkit.Read(t, d.log), "hutch image build default")
}

func TestE2BsInterpreterRunsCode(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.needs("nodejs", "node")
	u.onScience()
	u.hutchd().drive("e2b/interpreter.ts", 8)
}

func TestE2BsDeadlinesOutliveAKilledServer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	d := u.hutchd("--listen", testkit.FreeAddress(t))
	const lasts = `{"metadata": {"who": "ada"}, "envVars": {"A": "set"}}`
	kept := d.e2bSandbox(lasts, "Idempotency-Key", "once")
	contains(t, kept.bash("word=remembered"), `"execution_count":1`)
	context := strings.TrimPrefix(kept.send("POST", "/contexts", `{"language": "bash", "cwd": "/tmp"}`), "200 ")
	pauses, ends := d.e2bSandbox(`{"autoPause": true}`), d.e2bSandbox("{}")
	before := d.ok("GET", "/sandboxes/"+kept.SandboxID, "")
	for _, c := range []*envdClient{pauses, ends} {
		d.ok("POST", "/sandboxes/"+c.SandboxID+"/timeout", `{"timeout": 5}`)
	}
	d.end(syscall.SIGKILL)
	contains(t, u.states(), pauses.SandboxID+":running", ends.SandboxID+":running")

	key := d.key
	d = u.hutchd("--listen", strings.TrimPrefix(d.url, "http://"))
	d.key = key
	equal(t, d.ok("GET", "/sandboxes/"+kept.SandboxID, ""), before)
	contains(t, kept.bash("echo $word $A"), `"remembered set\n"`)
	contains(t, kept.send("GET", "/contexts", ""), strings.TrimSpace(context))
	equal(t, d.e2bSandbox(lasts, "Idempotency-Key", "once").SandboxID, kept.SandboxID)
	contains(t, d.answer("POST", "/sandboxes", "{}", "Idempotency-Key", "once"), "409 ")
	testkit.Eventually(t, "their time is up", func() bool {
		states := u.states()
		return strings.Contains(states, pauses.SandboxID+":asleep") && !strings.Contains(states, ends.SandboxID)
	})
	contains(t, ends.send("GET", "/health", ""), "502 ")

	var tokens struct{ TrafficAccessToken string }
	testkit.Check(t, json.Unmarshal([]byte(d.ok("POST", "/sandboxes/"+kept.SandboxID+"/connect", "{}")), &tokens))
	equal(t, u.outside("grep -rlsF -D skip -e "+kept.EnvdAccessToken+" -e "+tokens.TrafficAccessToken+" ~ "+d.log+" || true"), "")
	traffic := []string{"X-Access-Token", "", "E2B-Traffic-Access-Token", tokens.TrafficAccessToken}
	contains(t, kept.send("GET", "/contexts", "", traffic...), "200 ")
	contains(t, kept.send("POST", "/execute", `{"code": "1"}`, traffic...), "401 ")
	contains(t, pauses.send("GET", "/contexts", "", traffic...), "401 ")
	contains(t, kept.send("POST", "/execute", `{"code": "1"}`, "X-Access-Token", pauses.EnvdAccessToken), "401 ")

	u.must("rm", kept.SandboxID)
	contains(t, kept.send("GET", "/health", ""), "502 ")
	lacks(t, d.ok("GET", "/v2/sandboxes", ""), kept.SandboxID)
}

func TestE2BsTemplatesAreImages(t *testing.T) {
	u := newUser(t)
	u.importBusybox()
	d := u.hutchd()
	who := connectFrame(`{"process": {"cmd": "sh", "args": ["-c", "echo $(id -un) $PWD $(readlink /bin/sh) > /tmp/who"]}}`)
	onBusybox := func(template string) bool {
		c := d.e2bSandbox(`{"templateID": "` + template + `"}`)
		contains(t, c.stream("Start", who), `"exitCode":0`)
		said := c.send("GET", "/files?path=/tmp/who", "")
		contains(t, said, "200 user /home/user")
		return strings.Contains(said, "busybox")
	}
	equal(t, onBusybox("small"), true)
	equal(t, onBusybox("base"), false)
	u.must("image", "import", u.abs("~/root.tar"), "default")
	equal(t, onBusybox("base"), true)
	equal(t, onBusybox("code-interpreter-v1"), true)
}

func TestE2BsCallersStayWithinTheOperatorsPolicy(t *testing.T) {
	u := newUser(t)
	d := u.hutchd("--policy", u.write("~/server.toml", "backend = 'landlock'\nnet = 'list'\nallow = ['docs.test']"))
	c := d.e2bSandbox(`{"allow_internet_access": true}`)
	contains(t, d.ok("GET", "/v1/sandboxes/"+c.SandboxID+"/explain", ""), `"net":"list"`, "docs.test", "landlock")
	const wider = `{"allowOut": ["other.test"], "denyOut": ["0.0.0.0/0"]}`
	contains(t, d.answer("POST", "/sandboxes", `{"network": `+wider+`}`), "403 ")
	contains(t, d.answer("PUT", "/sandboxes/"+c.SandboxID+"/network", wider), "403 ")
	equal(t, u.states(), c.SandboxID+":running")

	// This wall has one account.
	contains(t, c.bash("echo $((6 * 7))"), `"42\n"`)
	contains(t, c.send("GET", "/files?path=x&username=root", ""), "501 ")
}

func TestE2BsBadAndUnsupportedRequests(t *testing.T) {
	u := newUser(t)
	u.must("create", "mine")
	d := u.hutchd()
	c := d.e2bSandbox(`{"network": {"denyOut": ["192.0.2.0/30"], "allowOut": ["192.0.2.1"]}}`)
	explained := d.ok("GET", "/v1/sandboxes/"+c.SandboxID+"/explain", "")
	contains(t, explained, `"net":"open"`, "192.0.2.0", "192.0.2.3")
	lacks(t, explained, "192.0.2.1")
	box := "/sandboxes/" + c.SandboxID
	for want, requests := range map[int][]string{
		400: {
			`POST /sandboxes {"timeout": `, `POST /sandboxes {"timeout": 0}`, `POST /sandboxes {"timeout": 86401}`, `POST /sandboxes {"envVars": {"A=B": ""}}`,
			`POST /sandboxes {"metadata": {"a": "` + strings.Repeat("a", 128<<10) + `"}}`, `POST /sandboxes {"autoPauseMemory": false}`,
			`POST /sandboxes {"network": {"allowOut": ["a.test"]}}`, `POST /sandboxes {"network": {"denyOut": ["a..b"]}}`,
			`POST /sandboxes {"network": {"rules": {"*": []}}}`, `POST /sandboxes {"network": {"rules": {"*.test": []}}}`,
			`POST /sandboxes {"network": {"rules": {"a.test": [], "A.test:443": []}}}`,
			"PUT " + box + `/network {"rules": {"a.test": [{"transform": {"headers": {"host": "b.test"}}}]}}`,
			"PUT " + box + `/network {"rules": {"a.test": [{"transform": {"headers": {"A": "b\r\nC: d"}}}]}}`,
			"GET /v2/sandboxes?limit=101", "GET /v2/sandboxes?state=gone", "GET /v2/sandboxes?nextToken=x", "GET " + box + "/metrics?start=2&end=1",
			"POST " + box + "/timeout {}", "POST " + box + `/fork {"count": 21}`, "POST " + box + `/snapshots {"name": "../x"}`,
		},
		404: {`POST /sandboxes {"templateID": "absent"}`, "GET /sandboxes/mine", "DELETE /sandboxes/mine", "POST /sandboxes/mine/connect", "DELETE /templates/absent"},
		409: {"POST " + box + `/snapshots {"name": "base"}`},
		413: {`POST /sandboxes "` + strings.Repeat("a", 1<<20) + `"`},
		501: {
			`POST /sandboxes {"mcp": {}}`, `POST /sandboxes {"iam": {"tokens": {}}}`, `POST /sandboxes {"volumeMounts": [{}]}`,
			`POST /sandboxes {"network": {"allowPublicTraffic": true}}`, `POST /sandboxes {"network": {"maskRequestHost": "a.test"}}`,
			`POST /sandboxes {"network": {"httpsPorts": [8443]}}`, `POST /sandboxes {"network": {"dnsServers": ["192.0.2.1"]}}`,
			"PUT " + box + `/network {"egressProxy": {}}`, "PUT " + box + `/network {"denyOut": ["2001:db8::/32"]}`,
			"PUT " + box + `/network {"rules": {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.a}"}}}]}}`, "POST " + box + `/snapshots {"memory": true}`,
			"POST /v3/templates", "GET /templates/aliases/base", "GET /volumes", "GET /secrets", "GET " + box + "/logs", "GET /sandboxes/metrics",
		},
	} {
		for _, request := range requests {
			parts := strings.SplitN(request+" ", " ", 3)
			contains(t, fmt.Sprintf("%s for %.100s", d.answer(parts[0], parts[1], parts[2]), request), fmt.Sprintf(`%d {"code":%[1]d,"message":`, want))
		}
	}
	for body, want := range map[string]string{`{"code": 1}`: "400 ", `{"language": "r"}`: "501 ", `{"context_id": "none"}`: "404 ", `{"context_id": "python", "language": "js"}`: "400 "} {
		contains(t, c.send("POST", "/execute", body), want)
	}
	contains(t, c.send("POST", "/contexts", `{"cwd": "/none"}`), "400 ")
	equal(t, u.states(), c.SandboxID+":running mine:running")
}

func TestE2BsForksAtOnceStayWithinTheLimit(t *testing.T) {
	u := newUser(t)
	d := u.hutchd("--max-sandboxes", "4")
	var forking sync.WaitGroup
	for _, c := range []*envdClient{d.e2bSandbox("{}"), d.e2bSandbox("{}"), d.e2bSandbox("{}")} {
		forking.Go(func() { d.answer("POST", "/sandboxes/"+c.SandboxID+"/fork", "{}") })
	}
	forking.Wait()
	equal(t, len(strings.Fields(u.states())), 4)
}

func TestE2BsSlowRequestDoesNotWakeAPausedSandbox(t *testing.T) {
	u := newUser(t)
	d := u.hutchd()
	c, address := d.e2bSandbox("{}"), strings.TrimPrefix(d.url, "http://")
	for _, path := range []string{"/contexts", "/execute"} {
		d.ok("POST", "/sandboxes/"+c.SandboxID+"/connect", "{}")
		conn, err := net.Dial("tcp", address)
		testkit.Check(t, err)
		defer conn.Close()
		replies := bufio.NewReader(conn)
		status := func() int {
			reply, err := http.ReadResponse(replies, nil)
			testkit.Check(t, err)
			defer reply.Body.Close()
			return reply.StatusCode
		}
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nE2b-Sandbox-Id: %s\r\nX-Access-Token: %s\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n",
			path, address, c.SandboxID, c.EnvdAccessToken)
		equal(t, status(), http.StatusContinue)
		d.ok("POST", "/sandboxes/"+c.SandboxID+"/pause", "{}")
		fmt.Fprint(conn, "{}")
		equal(t, status(), http.StatusBadGateway)
		equal(t, u.states(), c.SandboxID+":asleep")
	}
}
