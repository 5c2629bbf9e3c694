//go:build linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch/internal/testkit"
)

// visitor is another user, whose hutch has d as its server.
func (d *daemon) visitor() *user {
	v := newUser(d.u.t)
	v.setenv("HUTCH_SERVER="+d.url, "HUTCH_TOKEN="+d.key)
	return v
}

func TestTheServerShowsTheCLIsSandboxesAndAKillLosesNone(t *testing.T) {
	u := newUser(t)
	u.must("create", "mine")
	d := u.hutchd()
	d.ok("POST", "/v1/sandboxes", `{"name": "a/b c", "policy": {"memory": "200m", "env": ["A=1 "]}}`)
	const box = "/v1/sandboxes/a%2Fb%20c"
	d.ok("POST", box+"/processes", `{"args": ["sh", "-c", "echo \"[$A]\"; sleep 600"]}`)
	d.ok("PUT", box+"/file?path=deep/notes", "kept")
	equal(t, u.states(), "a/b c:running mine:running")

	d.end(syscall.SIGKILL)
	key := d.key
	d = u.hutchd()
	lacks(t, d.key, "e2b_")
	d.key = key
	contains(t, d.ok("GET", box+"/processes", ""), `"state":"running"`)
	contains(t, d.ok("GET", box+"/logs", ""), base64.StdEncoding.EncodeToString([]byte("[1 ]\r\n")))
	equal(t, d.ok("GET", box+"/file?path=deep/notes", ""), "kept")
	contains(t, d.ok("GET", "/v1/sandboxes?limit=1", ""), `"next":"a/b c"`)
	lacks(t, d.ok("GET", "/v1/sandboxes?limit=1&after=a%2Fb%20c", ""), "next", "a/b")
	contains(t, d.ok("GET", "/metrics", ""), `hutchd_sandboxes{state="running"} 2`, "hutchd_request_seconds")
	equal(t, d.ok("GET", "/healthz", "")+d.ok("GET", "/readyz", ""), "ok\nok\n")
	contains(t, d.ok("GET", "/v1/openapi.json", ""), `"/v1/sandboxes/{name}/exec"`, "application/problem+json")
	equal(t, d.ok("POST", "/v1/sandboxes", "{}", "Idempotency-Key", "once"), d.ok("POST", "/v1/sandboxes", "{}", "Idempotency-Key", "once"))
	equal(t, len(strings.Fields(u.states())), 4)

	d.end(syscall.SIGTERM)
	equal(t, d.process.ProcessState.ExitCode(), 0)
	equal(t, u.outside("grep -rlF "+key+" ~ "+d.log+" || true"), "")
	contains(t, testkit.Read(t, d.log), `"msg":"request"`, `"status":200`)
}

func TestTheCLIWorksAgainstAServer(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	u.write("notes", "first\n")
	u.gitInit()
	u.must("create", "work", "-C", ".", "--copy")
	d := u.hutchd()
	v := d.visitor()
	v.setenv("TOKEN="+realKey, "MINE=passed")
	r := v.try("echo $MINE $TOKEN; curl -s http://other.test >/dev/null; exit 3", "-e", "MINE", "--secret", "TOKEN@api.test")
	equal(t, r.status, 3)
	contains(t, r.stdout+r.stderr, "passed sk-ant-api03-hutch", "refused other.test")
	equal(t, u.states(), "work:running")

	v.write("data/file", "sent")
	equal(t, v.outside(`hutch create box; hutch cp data box:; echo piped | hutch exec box sh -c 'cat >> data/file'; hutch fork box twin
		hutch cp twin:data back; cat back/file; echo 'echo $((6*7))' | hutch code box`), "sentpiped\n42")
	id := v.must("exec", "box", "-d", "sh", "-c", "echo logged; sleep 600")
	testkit.Eventually(t, "it has logged", func() bool { return strings.Contains(v.must("logs", "box"), "logged") })
	v.outside("hutch kill box " + id + "; hutch allow box docs.test; hutch set box --memory 300m; hutch sleep box; hutch rm twin")
	contains(t, v.outside("hutch ps box; hutch explain box; hutch stats box"), "exited", "docs.test", "300 MiB")
	equal(t, v.states(), "box:asleep work:running")
	contains(t, v.call("exec", "bax", "true").stderr, "did you mean box?")
	equal(t, v.call("exec", "box", "no-such").status, 127)

	v.must("exec", "work", "sh", "-c", "echo second > notes; mkdir -p .github/workflows; echo x > .github/workflows/ci.yml; curl -s http://other.test")
	contains(t, v.outside("hutch events work --denied; hutch stop work; hutch diff work"), "other.test", "+second")
	contains(t, v.call("merge", "work").stderr, "ci.yml")
	equal(t, u.read("notes"), "first\n")
	v.must("merge", "work", "--force")
	equal(t, u.read("notes"), "second\n")
	v.must("undo", "work")
	equal(t, u.read("notes"), "first\n")

	v.setenv("HUTCH_TOKEN=wrong")
	for _, command := range []string{"ls", "exec box true", "run true", "stop --all"} {
		r := v.call(strings.Fields(command)...)
		contains(t, fmt.Sprint(r.status != 0, r.stderr), "true", "credential", "HUTCH_TOKEN")
	}
}

func TestCallersChooseOnlyWhatTheOperatorPermits(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	u.setenv("PRIVATE=" + realKey)
	u.outside("printf hunter22 | hutch secret set WORD")
	d := u.hutchd("--policy", u.write("~/server.toml", "net = 'list'\nallow = ['docs.test']\ndeny = ['bad.test']\nmemory = '500m'"), "--permit", "ro")
	const box = "/v1/sandboxes/box"
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "policy": {"ro": "`+u.project+`", "memory": "100m", "net": "off", "allow": "docs.test"}}`)
	d.ok("PUT", "/v1/secrets/OWN?scope=sandbox:box", `{"value": "its own value"}`)
	d.ok("PUT", "/v1/secrets/WORD?scope=sandbox:box", `{"value": "a decoy value"}`)
	d.ok("PATCH", box, `{"policy": {"reveal": "OWN"}, "reset": ["deny", "net"]}`)
	contains(t, d.ok("GET", box+"/explain", ""), `"net":"list"`, "bad.test")
	forbidden := func(method, path, body string) {
		t.Helper()
		status, reply := d.request(method, path, body)
		equal(t, fmt.Sprint(path, body, status, strings.Contains(reply, `"reason":"denied"`)), fmt.Sprint(path, body, 403, true))
	}
	for _, setting := range []string{
		`"rw": "/etc"`, `"project": "/var"`, `"workspace": "live"`, `"backend": "host"`, `"backend": "container:db"`, `"backend": "native:images.test/x"`,
		`"route": "a.test:80=127.0.0.1:1"`, `"publish": 8000`, `"policy": "/etc/passwd"`, `"env-file": "/etc/passwd"`, `"ca": "/etc/passwd"`, `"env": "PRIVATE"`,
		`"reveal": "WORD"`, `"secret": "NONE@a.test"`, `"agent": "claude"`, `"push": "main"`, `"net": "open"`, `"allow": "other.test"`, `"memory": "501m"`,
	} {
		forbidden("POST", "/v1/sandboxes", `{"policy": {`+setting+`}}`)
		forbidden("PATCH", box, `{"policy": {`+setting+`}}`)
	}
	forbidden("POST", box+"/exec", `{"args": ["env"], "env": ["PRIVATE"]}`)
	forbidden("POST", box+"/exec", `{"args": ["env"], "reveal": ["WORD"]}`)
	forbidden("POST", box+"/code", `{"code": "env", "secrets": ["WORD@docs.test"]}`)
	forbidden("POST", box+"/allow", `{"rule": "other.test"}`)
	forbidden("POST", box+"/boost", "")
	forbidden("PUT", "/v1/secrets/WORD", `{"value": "replaced"}`)
	forbidden("DELETE", "/v1/secrets/WORD", "")
	forbidden("POST", "/v1/images?name=images.test/x", "")
	lacks(t, d.ok("GET", "/v1/secrets", ""), `"user"`, "value")
	v := d.visitor()
	contains(t, v.call("exec", "box", "--reveal", "WORD", "env").stderr, "the operator has one")
	equal(t, v.must("exec", "box", "sh", "-c", "echo ${#OWN} $PRIVATE"), "13")
}

func TestASandboxCannotReachTheServer(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	d := u.hutchd()
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "policy": {"net": "open"}}`)
	port := d.url[strings.LastIndexByte(d.url, ':'):]
	fetch := "for host in 127.0.0.1 localhost 0.0.0.0 x.localhost; do curl -sm 5 -H 'X-API-Key: " + d.key + "' http://$host" + port + "/healthz || true; done"
	contains(t, u.outside(fetch), "ok\nok")
	lacks(t, u.in("box", fetch)+"\n", "ok\n")
}

func TestBadRequestsGetAQuickRefusal(t *testing.T) {
	u := newUser(t)
	d := u.hutchd("--max-sandboxes", "1")
	d.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	for _, bad := range []struct {
		path, body string
		want       int
		headers    []string
	}{
		{"/v1/sandboxes", `{"name": `, 400, nil},
		{"/v1/sandboxes", `{"name": 1}`, 422, nil},
		{"/v1/sandboxes", `{"policy": {"alow": "a.test"}}`, 400, nil},
		{"/v1/sandboxes", `{"policy": {"allow": {"a": 1}}}`, 400, nil},
		{"/v1/sandboxes", `{"name": "` + strings.Repeat("x", 1<<20) + `"}`, 413, nil},
		{"/v1/sandboxes", `{"name": "box"}`, 409, nil},
		{"/v1/sandboxes", `{"name": "more"}`, 429, nil},
		{"/v1/sandboxes/none/exec", `{"args": ["true"]}`, 404, nil},
		{"/v1/sandboxes/box/exec", `{"args": []}`, 422, nil},
		{"/v1/sandboxes/box/exec", `{"args": ["true"], "cwd": "/none"}`, 400, nil},
		{"/v1/none", "", 404, nil},
		{"/v1/prune", "", 421, []string{"Host", "rebound.test"}},
	} {
		status, reply := d.request("POST", bad.path, bad.body, bad.headers...)
		contains(t, fmt.Sprintf("%d %s for %.80s", status, reply, bad.body), fmt.Sprintf(`%d {"status":%[1]d,`, bad.want), `"reason":"`)
	}
	statuses := map[int]int{}
	for range 100 {
		status, _ := d.request("GET", "/healthz", "", "Authorization", "Bearer wrong")
		statuses[status]++
	}
	equal(t, statuses[401] > 0 && statuses[429] > 0 && len(statuses) == 2, true)
	d.ok("GET", "/healthz", "")

	hutchd := testkit.Build(t, "cmd/hutchd", false)
	contains(t, u.finish(u.command(hutchd, "--listen", "0.0.0.0:0", "--replica-url", "https://127.0.0.1:1")).stderr, "--tls-cert", "--insecure")
	second := u.outside(hutchd + " key second")
	d.ok("GET", "/healthz", "", "Authorization", "Bearer "+second)
	u.outside(hutchd + " revoke second")
	status, _ := d.request("GET", "/healthz", "", "Authorization", "Bearer "+second)
	equal(t, status == 401 || status == 429, true)
}

func TestTheServerSpeaksTLS(t *testing.T) {
	u := newUser(t)
	u.needs("openssl", "openssl")
	u.outside("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hutchd -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert 2>&1")
	d := u.hutchd("--listen", "0.0.0.0:0", "--replica-url", "https://127.0.0.1:1", "--tls-cert", "cert", "--tls-key", "key")
	v := d.visitor()
	contains(t, v.try("true").stderr, "certificate")
	v.setenv("SSL_CERT_FILE=" + u.abs("cert"))
	equal(t, v.inside("echo over TLS"), "over TLS")
}

func TestALeaseRemovesASandboxUnlessItIsInUse(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	d := u.hutchd()
	lease := func(name string) { d.ok("POST", "/v1/sandboxes", `{"name": "`+name+`", "lease": 5}`) }
	lease("replaced")
	u.outside("hutch rm replaced; hutch create replaced")
	lease("busy")
	streamed := make(chan string, 1)
	go func() {
		defer close(streamed)
		streamed <- d.answer("POST", "/v1/sandboxes/busy/exec/stream", `{"args": ["sh", "-c", "until test -e done; do sleep 0.1; done"]}`)
	}()
	// This lease is the last to end.
	lease("idle")
	testkit.Eventually(t, "the idle one is gone", func() bool { return !strings.Contains(u.states(), "idle") })
	time.Sleep(time.Second) // for the rest of that sweep
	equal(t, u.states(), "busy:running replaced:running")
	u.in("busy", "touch done")
	contains(t, <-streamed, `"status":0`)
}

func TestATerminalAndMCPOverHTTP(t *testing.T) {
	u, ctx := newUser(t), t.Context()
	d := u.hutchd()
	client := &http.Client{Transport: withKey(d.key)}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(ctx, &sdk.StreamableClientTransport{Endpoint: d.url + "/v1/sandboxes/box/mcp", HTTPClient: client}, nil)
	testkit.Check(t, err)
	defer session.Close()
	called, err := session.CallTool(ctx, &sdk.CallToolParams{Name: "run_code", Arguments: map[string]any{"code": "echo made > file; pwd"}})
	testkit.Check(t, err)
	contains(t, called.Content[0].(*sdk.TextContent).Text, "/workspace")

	socket, _, err := websocket.Dial(ctx, d.url+"/v1/sandboxes/box/terminal?rows=30&cols=90", &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // the socket has it
	testkit.Check(t, err)
	testkit.Check(t, socket.Write(ctx, websocket.MessageText, []byte(`{"rows": 31, "cols": 91}`)))
	testkit.Check(t, socket.Write(ctx, websocket.MessageBinary, []byte("stty size; cat file; exit 7\n")))
	var all []byte
	for _, data, err := socket.Read(ctx); err == nil; _, data, err = socket.Read(ctx) {
		all = append(all, data...)
	}
	contains(t, string(all), "31 91", "made", `"status":7`)
}

type withKey string

func (key withKey) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+string(key))
	return http.DefaultTransport.RoundTrip(r)
}
