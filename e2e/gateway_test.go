//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

const (
	anthropicURL = "https://api.anthropic.com/v1/messages"
	providersAt  = "/v1/orgs/acme/providers/"
	bobsKeysAt   = "/v1/orgs/acme/members/bob@acme.test/virtual-keys"
)

// gateway is a server whose organisation has a mock for each style, at llm.test. The user is its member Bob, who has the sandbox dev.
type gateway struct {
	*user
	operator     *user
	owner, bob   *daemon
	policyFile   string
	mu           sync.Mutex
	heard        []*http.Request
	heardInTotal bytes.Buffer
}

func (g *gateway) bodies() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.heardInTotal.String()
}

func newGateway(u *user, provider http.HandlerFunc, policy ...string) *gateway {
	g := &gateway{operator: u}
	u.needs("curl", "curl")
	server := testkit.ServeTLS(u.t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		g.mu.Lock()
		g.heard = append(g.heard, r)
		g.heardInTotal.Write(body)
		g.mu.Unlock()
		r.Body = io.NopCloser(bytes.NewReader(body))
		provider(w, r)
	})
	g.policyFile = u.write("~/server.toml", fmt.Sprintf("route = [%q]\nca = [%q]\n", server.Route("llm.test"), server.CA)+strings.Join(policy, "\n"))
	d := u.hutchd("--policy", g.policyFile)
	u.operate("org", "add", "acme", "--owner", "ada@acme.test")
	g.owner = d.as("ada@acme.test")
	g.owner.ok("POST", "/v1/orgs/acme/members", `{"email": "bob@acme.test"}`)
	g.bob = d.as("bob@acme.test")
	g.user = g.bob.visitor()
	for _, style := range []string{"anthropic", "openai", "gemini"} {
		g.provide(style, realKey, "https://llm.test")
	}
	g.bob.ok("POST", "/v1/sandboxes", `{"name": "dev"}`)
	return g
}

func (g *gateway) provide(style, key, url string) {
	g.t.Helper()
	g.owner.ok("PUT", providersAt+style, fmt.Sprintf(`{"key": %q, "url": %q}`, key, url))
}

// curl returns the body, a space and the status.
func (g *gateway) curl(sandbox, args string) string {
	g.t.Helper()
	return g.in(sandbox, `curl -sS -w ' %{http_code}' `+args)
}

const callModel = `-H "x-api-key: $ANTHROPIC_API_KEY" -d '{}' ` + anthropicURL

func callWithKey(key string) string { return strings.Replace(callModel, "$ANTHROPIC_API_KEY", key, 1) }

func (g *gateway) requests() []*http.Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.heard)
}

func (g *gateway) last() *http.Request { return g.requests()[len(g.requests())-1] }

// modelUsage has a line for each style: its requests, and its input, output and cached tokens.
func (d *daemon) modelUsage() (lines string) {
	var rows []map[string]any
	testkit.Check(d.u.t, json.Unmarshal([]byte(d.ok("GET", "/v1/orgs/acme/usage", "")), &rows))
	for _, row := range rows {
		lines += fmt.Sprintln(row["style"], row["requests"], row["input_tokens"], row["output_tokens"], row["cached_tokens"])
	}
	return lines
}

// awaitUsage allows for a call that is counted after its caller has the last byte.
func (d *daemon) awaitUsage(want string) {
	d.u.t.Helper()
	var got string
	defer func() { equal(d.u.t, got, want) }()
	testkit.Eventually(d.u.t, "it is counted", func() bool { got = d.modelUsage(); return got == want })
}

// direct is Bob at his own state folder, which needs neither hutchd nor its database.
func (g *gateway) direct() *user {
	folders, _ := filepath.Glob(g.operator.home + "/.local/state/hutch/hutch-members/*/sandboxes")
	local := *g.operator
	local.env = append(slices.Clone(local.env), "HUTCH_HOME="+filepath.Dir(folders[0]))
	return &local
}

func reportsUsage(w http.ResponseWriter, r *http.Request) {
	switch {
	case strings.HasSuffix(r.URL.Path, "/messages"):
		fmt.Fprint(w, `{"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}}`)
	case strings.HasSuffix(r.URL.Path, "/completions"):
		fmt.Fprint(w, `data: {"usage": {"prompt_tokens": 20, "completion_tokens": 6, "prompt_tokens_details": {"cached_tokens": 8}}}`)
	case strings.HasSuffix(r.URL.Path, "/models"):
		w.Header().Set("X-Heard", r.Header.Get("X-Api-Key"))
		fmt.Fprint(w, "heard ", r.Header.Get("X-Api-Key"))
	default:
		fmt.Fprint(w, `{"usageMetadata": {"promptTokenCount": 30, "candidatesTokenCount": 3, "thoughtsTokenCount": 4}}`)
	}
}

func TestRealPiWorksThroughTheGatewayWithOnlyAVirtualKey(t *testing.T) {
	u := newUser(t)
	u.needs("Node.js 24", "node")
	u.needs("npm's @earendil-works/pi-coding-agent", "pi")
	m := &model{keys: map[string]bool{}, calls: []toolCall{{"bash", map[string]any{"command": `echo "held $ANTHROPIC_API_KEY"; ` + searchFor(realKey)}}}}
	g := newGateway(u, m.serve)
	// Node tells of each byte that Pi sends, before TLS.
	g.in("dev", `echo 'require("diagnostics_channel").subscribe("undici:request:bodyChunkSent", m => require("fs").appendFileSync("/workspace/sent", m.chunk))' > tap.cjs`)
	equal(t, g.in("dev", `NODE_OPTIONS='-r /workspace/tap.cjs' PI_OFFLINE=1 pi --provider anthropic --model sonnet -p 'look  around, café' </dev/null`), "all done")

	equal(t, fmt.Sprint(m.keys), "map["+realKey+":true]")
	contains(t, m.transcript, "held hutch-vk-", "found-0", "café")
	equal(t, g.bodies(), g.bob.ok("GET", "/v1/sandboxes/dev/file?path=sent", ""))
	g.bob.awaitUsage("anthropic 2 2 2 0\n")
}

func TestOtherAgentsReachTheirProviderThroughTheGateway(t *testing.T) {
	u := newUser(t)
	u.needs("Node.js 24", "node")
	u.needs("them from npm", "claude", "codex", "gemini", "opencode")
	g := newGateway(u, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"type": "error", "error": {"type": "invalid_request_error", "code": 400, "message": "the mock has heard"}}`)
	})
	for _, command := range []string{
		"claude -p hi", "codex exec --skip-git-repo-check hi", "GEMINI_CLI_TRUST_WORKSPACE=true gemini -m gemini-2.5-pro -p hi", "opencode run -m anthropic/claude-sonnet-4-5 hi",
	} {
		before := len(g.requests())
		contains(t, g.in("dev", command+" </dev/null 2>&1 || true"), "the mock has heard")
		equal(t, len(g.requests()) > before, true)
		contains(t, fmt.Sprint(g.last().Header), realKey)
		lacks(t, fmt.Sprint(g.last().Header, g.last().URL), "hutch-vk-")
	}
}

func TestTheGatewayPassesOnEachStyleAndCounts(t *testing.T) {
	t.Parallel()
	g := newGateway(newUser(t), reportsUsage)
	g.provide("openai", realKey, "https://llm.test/compatible/v2/")
	const body = "{ \"b\":1,\t\"a\" : \"\\u00e9é\" }"
	for _, call := range [][3]string{
		{`-H "x-api-key: $ANTHROPIC_API_KEY" '` + anthropicURL + `?beta=true'`, "/v1/messages?beta=true", "X-Api-Key"},
		{`-H "Authorization: Bearer $OPENAI_API_KEY" https://api.openai.com/v1/chat/completions`, "/compatible/v2/chat/completions", "Authorization"},
		{`"https://generativelanguage.googleapis.com/v1beta/models/g-2.5:generateContent?alt=sse&key=$GEMINI_API_KEY"`, "/v1beta/models/g-2.5:generateContent?alt=sse", "X-Goog-Api-Key"},
	} {
		contains(t, g.curl("dev", `-H 'OpenAI-Project: other' -H 'Anthropic-Beta: kept' --data-binary '`+body+`' `+call[0]), "usage", " 200")
		equal(t, g.last().RequestURI, call[1])
		contains(t, g.last().Header.Get(call[2]), realKey)
		contains(t, fmt.Sprint(g.last().Header), "kept")
		lacks(t, fmt.Sprint(g.last().Header), "hutch-vk-", "other")
	}
	equal(t, g.bodies(), strings.Repeat(body, 3))
	echoed := g.curl("dev", `-i -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/models`)
	contains(t, echoed, "heard sk-", "X-Heard: sk-")
	lacks(t, echoed+g.in("dev", "env")+g.bob.ok("GET", "/v1/orgs/acme/providers", "")+g.owner.ok("GET", "/v1/orgs/acme/audit", "")+testkit.Read(t, g.owner.log), realKey)

	const used = "anthropic 2 100 5 90\ngemini 1 30 7 0\nopenai 1 20 6 8\n"
	g.owner.ok("POST", "/v1/orgs/acme/members", `{"email": "cy@acme.test"}`)
	g.bob.awaitUsage(used)
	equal(t, g.owner.modelUsage()+g.owner.as("cy@acme.test").modelUsage(), used)
	contains(t, g.must("explain", "dev"), "api.anthropic.com:443", "model gateway", "a virtual key")
	contains(t, g.must("events", "dev"), "/v1/chat/completions", "model gateway")

	g.provide("anthropic", "the-next-key", "https://llm.test")
	g.curl("dev", callModel)
	equal(t, g.last().Header.Get("X-Api-Key"), "the-next-key")
	g.owner.ok("DELETE", providersAt+"anthropic", "")
	equal(t, g.in("dev", `echo "$ANTHROPIC_API_KEY $HUTCH_MODELS"`), "gemini,openai")
	contains(t, g.curl("dev", callWithKey("$HUTCH_VIRTUAL_KEY")), "not on the list", " 403")
}

func TestTheGatewayStreamsAndCountsACallThatIsCutShort(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{})
	g := newGateway(newUser(t), func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, `data: {"message": {"usage": {"input_tokens": 50, "output_tokens": 1}}}`, "\n\ndata: {}\n\ndata: {}\n\n")
		if _ = http.NewResponseController(w).Flush(); r.URL.Query().Has("beta") {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
		close(hungUp)
	})
	contains(t, g.in("dev", "curl -sN -o got "+callModel+" & until grep -s usage got; do sleep 0.02; done; kill $!"), "input_tokens")
	<-hungUp
	g.bob.awaitUsage("anthropic 1 50 3 0\n")
	contains(t, g.in("dev", "curl -s "+callModel+"?beta=true || echo broke off"), "input_tokens", "broke off")

	const upload = `head -c 65M /dev/zero > big; curl -sS -w ' %{http_code}' -X POST -T big -H "x-api-key: $ANTHROPIC_API_KEY" ` + anthropicURL
	contains(t, g.in("dev", upload), "request_too_large", " 413")
	contains(t, g.in("dev", upload+"?beta=true -H 'Transfer-Encoding: chunked'"), "request_too_large", " 413")
}

func TestTheGatewayRefusesBadKeysAndOtherRoutes(t *testing.T) {
	t.Parallel()
	g := newGateway(newUser(t), reportsUsage)
	g.must("stop", "dev")
	g.must("fork", "dev", "twin")
	g.owner.ok("POST", "/v1/sandboxes", `{"name": "dev"}`)
	keyOf := func(u *user, name string) string { return u.in(name, "echo $HUTCH_VIRTUAL_KEY") }
	devs, twins := keyOf(g.user, "dev"), keyOf(g.user, "twin")
	for _, foreign := range []string{twins, keyOf(g.owner.visitor(), "dev"), devs[:len(devs)-6] + "AAAAAA"} {
		contains(t, g.curl("dev", callWithKey(foreign)), "authentication_error", "not issued to this sandbox", " 401")
	}
	contains(t, g.curl("dev", "-d '{}' https://api.openai.com/v1/responses"), "invalid_api_key", "no virtual key", " 401")
	contains(t, g.curl("dev", `-H "x-goog-api-key: $GEMINI_API_KEY" https://generativelanguage.googleapis.com/v1beta/files`), "PERMISSION_DENIED", "not a model route", " 403")
	contains(t, g.curl("dev", callModel+"/../files --path-as-is"), "permission_error", " 403")
	equal(t, len(g.requests()), 0)
	contains(t, g.curl("dev", callWithKey(devs)), " 200")

	g.must("exec", "-d", "dev", "--", "sleep", "100")
	g.bob.ok("DELETE", bobsKeysAt+"?sandbox=dev", "")
	contains(t, g.curl("dev", callWithKey(devs)), "revoked", " 401")
	contains(t, g.curl("dev", callModel), " 200")
	contains(t, g.curl("twin", callWithKey(twins)), " 200")
	g.in("dev", "grep -qx sleep /proc/[0-9]*/comm")
	g.bob.gives(403, "DELETE", "/v1/orgs/acme/members/ada@acme.test/virtual-keys", "")
	g.owner.ok("DELETE", bobsKeysAt, "")
	contains(t, g.curl("twin", callWithKey(twins)), "revoked", " 401")
	contains(t, g.curl("twin", callModel), " 200")

	g.bob.gives(403, "PUT", providersAt+"openai", `{"key": "a-good-key"}`)
	g.owner.gives(404, "PUT", providersAt+"other", `{"key": "a-good-key"}`)
	for _, bad := range []string{`"key": "two words"`, `"key": "` + devs + `"`, `"key": "a-good-key", "url": "http://llm.test"`, `"key": "a-good-key", "url": "https://me:pw@llm.test"`} {
		g.owner.gives(400, "PUT", providersAt+"openai", "{"+bad+"}")
	}
}

func TestPolicyAndQuotaWinOverTheGateway(t *testing.T) {
	t.Parallel()
	g := newGateway(newUser(t), reportsUsage, `net = "list"`)
	g.provide("gemini", realKey, "https://unlisted.test")
	contains(t, g.curl("dev", "https://generativelanguage.googleapis.com/v1beta/models?key=$GEMINI_API_KEY"), "UNAVAILABLE", "not on the list", " 502")
	for flag, said := range map[string]string{
		"--net=off": "the network is off", "--deny=api.anthropic.com": "a rule denies it", "--deny=POST api.anthropic.com/v1/messages": "a rule denies it",
		"--env=ANTHROPIC_API_KEY=my-own": "not on the list",
	} {
		g.must("set", "dev", flag)
		contains(t, g.curl("dev", callModel), said, " 403")
		g.must("set", "dev", "--reset", flag[2:strings.Index(flag, "=")])
		contains(t, g.curl("dev", callModel), " 200")
	}
	equal(t, len(g.requests()), 4)

	quota := func(text string) { g.owner.ok("PATCH", "/v1/orgs/acme", `{"replace": true, "quota": {`+text+`}}`) }
	quota(`"tokens_per_day": 500`)
	contains(t, g.curl("dev", callModel), " 200")
	contains(t, g.curl("dev", "-i "+callModel), "rate_limit_error", "500 tokens", "X-Should-Retry: false", " 429")
	quota(`"requests_per_minute": 1`)
	contains(t, g.curl("dev", callModel), " 200")
	contains(t, g.curl("dev", "-i "+callModel), "requests a minute", "Retry-After: ", " 429")
	equal(t, len(g.requests()), 6)
}

func TestOffboardingEndsACallAtTheGateway(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{})
	g := newGateway(newUser(t), func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		close(hungUp)
	})
	g.must("exec", "-d", "dev", "--", "sh", "-c", "curl "+callModel)
	testkit.Eventually(t, "the provider is called", func() bool { return len(g.requests()) == 1 })
	g.owner.ok("POST", "/v1/orgs/acme/members/bob@acme.test/offboard", `{"successor": "ada@acme.test"}`)
	<-hungUp
	g.owner.awaitUsage("anthropic 1 0 0 0\n")
	testkit.Eventually(t, "the successor has it", func() bool { return strings.Contains(g.owner.ok("GET", "/v1/orgs/acme/handovers", ""), `"done"`) })
}

func TestTheGatewaySaysWhatIsDown(t *testing.T) {
	t.Parallel()
	u, database := newUser(t), testkit.StartPostgres(t)
	u.setenv("HUTCHD_DATABASE=" + database.URL)
	g := newGateway(u, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("beta") {
			panic(http.ErrAbortHandler)
		} else if r.URL.Query().Has("limit") {
			database.Stop()
		}
		reportsUsage(w, r)
	})
	contains(t, g.curl("dev", callModel+"?beta=true"), "api_error", "could not reach llm.test", " 502")
	// Only the operator's route leads to the server's own network.
	unrouted := testkit.ServeTLS(t, func(http.ResponseWriter, *http.Request) { t.Error("the relay came here") })
	g.provide("anthropic", realKey, "https://"+unrouted.Addr)
	contains(t, g.curl("dev", callModel), "loopback address", " 502")
	g.provide("anthropic", realKey, "https://llm.test")

	overServer := g.user
	g.user = g.direct()
	contains(t, g.curl("dev", callModel+"?limit=1"), " 200")
	contains(t, g.curl("dev", callModel), "api_error", "database does not answer", " 503")
	database.Start()
	testkit.Eventually(t, "the gateway serves again", func() bool { return strings.HasSuffix(g.curl("dev", callModel), " 200") })
	g.bob.awaitUsage("anthropic 2 200 10 180\n")

	key := overServer.in("dev", "echo $HUTCH_VIRTUAL_KEY")
	g.owner.end(syscall.SIGTERM)
	contains(t, g.curl("dev", callModel), "once hutchd runs", " 502")
	// With PostgreSQL the operator adds the next key.
	keys := u.home + "/.local/state/hutch/server/keys"
	testkit.Check(t, os.WriteFile(keys, []byte(testkit.Read(t, keys)+strings.Repeat("5a", 32)+"\n"), 0o600))
	u.operate("vault", "rotate")
	u.hutchd("--policy", g.policyFile)
	testkit.Eventually(t, "the key works again", func() bool { return strings.HasSuffix(g.curl("dev", callWithKey(key)), " 200") })
	equal(t, g.last().Header.Get("X-Api-Key"), realKey)
}
