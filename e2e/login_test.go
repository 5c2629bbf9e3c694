//go:build linux

package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func fetch(address string) string {
	reply, err := (&http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get(address)
	if err != nil {
		return "unreachable"
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return string(body)
}

// listen is a script that serves the request's target back.
func listen(family, address string, port int) string {
	return fmt.Sprintf(`python3 -c 'import socket
s = socket.create_server(("%s", %d), family=socket.%s)
while True:
    c = s.accept()[0]; c.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + c.recv(9999).split()[1]); c.close()' >/dev/null 2>&1 &`, address, port, family)
}

func TestServersInsideAreReachedOrNamed(t *testing.T) {
	u := newOwner(t)
	s := u.start("--name", "quiet")
	s.ask(listen("AF_INET", "127.0.0.1", 7100))
	testkit.Eventually(t, "it is an event", func() bool { return strings.Contains(u.must("events", "quiet"), "to allow it: -p 7100") })
	equal(t, fetch("http://127.0.0.1:7100/"), "unreachable")
	s.end()
	equal(t, s.stderr.String(), "")

	taken, err := net.Listen("tcp", "127.0.0.1:7103")
	testkit.Check(t, err)
	defer taken.Close()
	s = u.start("--name", "auto", "-p", "auto")
	s.ask(listen("AF_INET", "0.0.0.0", 7101) + listen("AF_INET6", "::1", 7102) + listen("AF_INET", "127.0.0.1", 7103) + " :")
	for _, address := range []string{"127.0.0.1:7101", "[::1]:7101", "127.0.0.1:7102", "[::1]:7102"} {
		testkit.Eventually(t, address+" answers", func() bool { return fetch("http://"+address+"/page") == "/page" })
	}
	equal(t, fetch("http://127.0.0.2:7101/"), "unreachable")
	var ports []hutch.Port
	testkit.Eventually(t, "all are listed", func() bool {
		ports = u.stats("auto").Ports
		return len(ports) == 3
	})
	equal(t, fetch(fmt.Sprintf("http://127.0.0.1:%d/moved", ports[2].Host)), "/moved")
	s.ask("kill $!")
	testkit.Eventually(t, "its door closes", func() bool { return len(u.stats("auto").Ports) == 2 })
	s.end()
	contains(t, s.stderr.String(), "port 7101 is published at 127.0.0.1:7101")
}

func TestCallbackArrivesAndNothingElseDoes(t *testing.T) {
	for port, listener := range map[int]string{7110: listen("AF_INET", "127.0.0.1", 7110), 7111: listen("AF_INET6", "::1", 7111)} {
		u := newUser(t)
		u.needs("python3", "python3")
		u.setenv("BROWSER=" + testkit.Write(t, u.root+"/browser", "#!/bin/sh\ntouch ~/opened\n"))
		back := fmt.Sprintf("http://localhost:%d", port)
		page := "https://login.test/?state=made-up-state&redirect_uri=" + url.QueryEscape(back+"/done")
		s := u.start("--name", "job", "--agent", "claude")
		s.ask(listener + " xdg-open '" + page + "'; xdg-open file:///etc/passwd")
		testkit.Eventually(t, "the door opens", func() bool { return len(u.stats("job").Ports) == 1 })
		equal(t, fetch(back+"/")+fetch(back+"/done?state=other"), "unreachableunreachable")
		testkit.Eventually(t, "it arrives", func() bool { return fetch(back+"/done?state=made-up-state") == "/done?state=made-up-state" })
		equal(t, fetch(back+"/welcome"), "/welcome")
		s.end()
		equal(t, s.stderr.String(), "hutch: the sandbox asks you to open "+page+"\n")
		lacks(t, u.outside("ls ~; hutch events"), "opened", "made-up-state")
	}
}

// provider is a mock of an OAuth server and its model. Each refresh voids both of the last tokens.
type provider struct {
	testkit.Server
	jwt bool

	mu                   sync.Mutex
	generation, lifetime int
	expired              bool
	// served counts the model's requests that had the current token.
	served int
	// delay, if set, is called before each answer.
	delay func()
}

func (p *provider) token(kind string) string {
	token := fmt.Sprintf("real-%s-token-0123456789-%s", kind, strings.Repeat("x", p.generation))
	if !p.jwt || kind == "refresh" {
		return token
	}
	claims, _ := json.Marshal(map[string]any{
		"exp": 4_000_000_000, "email": "ada@example.test", "n": p.generation,
		"https://api.openai.com/auth": map[string]string{"chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus"},
	})
	return "eyJhbGciOiJub25lIn0." + base64.RawURLEncoding.EncodeToString(claims) + "." + token
}

func (p *provider) with(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func newProvider(t *testing.T, jwt bool) *provider {
	p, m := &provider{jwt: jwt}, &model{keys: map[string]bool{}}
	p.Server = testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.delay != nil {
			p.delay()
		}
		w.Header().Set("Content-Type", "application/json")
		switch {
		case strings.HasSuffix(r.URL.Path, "/token"):
			body, _ := io.ReadAll(r.Body)
			if !strings.Contains(string(body), "made-up-code") && !strings.Contains(string(body)+"&", p.token("refresh")+"&") && !strings.Contains(string(body), p.token("refresh")+`"`) {
				http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
				return
			}
			p.generation, p.expired = p.generation+1, false
			_ = json.NewEncoder(w).Encode(map[string]any{
				"access_token": p.token("access"), "refresh_token": p.token("refresh"), "id_token": p.token("id"), "expires_in": cmp.Or(p.lifetime, 3600), "token_type": "Bearer",
				"scope": "user:inference user:profile https://www.googleapis.com/auth/cloud-platform",
			})
		case p.expired || r.Header.Get("Authorization") != "Bearer "+p.token("access"):
			http.Error(w, `{"type": "error", "error": {"type": "authentication_error", "message": "OAuth token has expired"}}`, http.StatusUnauthorized)
		case r.URL.Path == "/v1/messages":
			p.served++
			m.serve(w, r)
		case strings.HasPrefix(r.URL.Path, "/backend-api/codex/"), strings.Contains(r.URL.Path, "v1internal"):
			p.served++
			http.Error(w, "{}", http.StatusBadRequest)
		default:
			_, _ = io.WriteString(w, `{"scope": "any", "expires_in": 3600, "account": {"uuid": "1", "email": "ada@example.test"}, "organization": {"uuid": "2", "organization_type": "claude_max"}}`)
		}
	})
	return p
}

// signInByBrowser gives the user a browser that follows a login's redirect at once.
func (u *user) signInByBrowser() {
	u.needs("python3", "python3")
	u.setenv("BROWSER=" + testkit.Write(u.t, u.root+"/browser", `#!/usr/bin/env python3
import http.client, sys, urllib.parse as p
query = dict(p.parse_qsl(p.urlsplit(sys.argv[1]).query))
target = query["redirect_uri"] + "?" + p.urlencode({"code": "made-up-code", "state": query["state"]})
while target.startswith("http://"):
    url = p.urlsplit(target)
    c = http.client.HTTPConnection(url.netloc, timeout=20); c.request("GET", url.path + "?" + url.query)
    target = c.getresponse().getheader("Location", "")
`))
}

func TestRealAgentsLoginIsKeptOutsideAndOutlivesItsToken(t *testing.T) {
	u := newUser(t)
	u.needs("npm's @anthropic-ai/claude-code", "claude")
	u.signInByBrowser()
	p := newProvider(t, false)
	flags := append(p.Flags("platform.claude.com", "api.anthropic.com"), "--agent", "claude")
	contains(t, u.run("claude auth login", flags...).stderr, "the login is kept in the vault (user)")
	contains(t, u.must("secret", "ls"), "login:claude")

	u.outside("mkdir ~/second")
	second := append(flags, "-C", "~/second")
	equal(t, u.inside("claude -p hi", second...), "all done")
	p.with(func() { p.expired = true })
	equal(t, u.inside("claude -p hi", flags...)+u.inside("claude -p hi", second...), "all doneall done")
	equal(t, p.generation, 2)
	equal(t, u.outside("grep -rl real-.*-token ~ || true"), "")

	u.must("secret", "rm", "login:claude")
	u.refused("test -e ~/.claude/.credentials.json", flags...)

	// The host's own login, which has expired.
	hostLogin := func() string {
		return fmt.Sprintf(`"accessToken":"%s"`, p.token("access"))
	}
	u.write("~/.claude/.credentials.json", fmt.Sprintf(`{"mcpOAuth": {"token": "real-mcp-token"}, "claudeAiOauth": {%s, "refreshToken": "%s", "expiresAt": 1, "scopes": ["user:inference"]}}`, hostLogin(), p.token("refresh")))
	p.with(func() { p.expired = true })
	u.refused("test -e ~/.claude/.credentials.json", append(flags, "--login", "own")...)
	equal(t, u.inside("claude -p hi; ! grep -r real-.*-token ~", flags...), "all done")
	equal(t, p.generation, 3)
	contains(t, u.read("~/.claude/.credentials.json"), hostLogin(), `"`+p.token("refresh")+`"`, "real-mcp-token")
}

func TestCodexAndGeminiUseAStandInLogin(t *testing.T) {
	for name, agent := range map[string]struct {
		hosts        []string
		signIn, work string
	}{
		"codex": {[]string{"auth.openai.com", "chatgpt.com"}, "codex login", "codex exec --skip-git-repo-check hi"},
		// Its own login needs a screen.
		"gemini": {[]string{"oauth2.googleapis.com", "cloudcode-pa.googleapis.com"}, "curl -sd 'grant_type=authorization_code&code=made-up-code' https://oauth2.googleapis.com/token", "gemini -p hi"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.needs("Node.js 24", "node")
			u.needs("it from npm", name, "curl")
			u.signInByBrowser()
			u.setenv("GEMINI_CLI_TRUST_WORKSPACE=true")
			u.write("~/.gemini/settings.json", `{"security": {"auth": {"selectedType": "oauth-personal"}}}`)
			p := newProvider(t, name == "codex")
			flags := slices.Concat(p.Flags(agent.hosts...), []string{"--agent", name, "--no-presets", "--timeout", "1m"})
			p.with(func() { p.lifetime = 1 })
			r := u.run(agent.signIn, flags...)
			lacks(t, r.stdout+r.stderr, "real-")
			// A code that did not come from the user stays with the project.
			contains(t, r.stderr, map[string]string{"codex": "vault (user)", "gemini": "vault (project:"}[name])

			p.with(func() { p.expired, p.lifetime = true, 0 })
			s := u.start(flags...)
			s.ask(agent.work + " </dev/null >/tmp/out 2>&1 & :")
			defer func() {
				if t.Failed() {
					t.Log(s.ask("cat /tmp/out"), u.must("events"))
				}
			}()
			testkit.Eventually(t, "it calls its provider with a refreshed token", func() (called bool) {
				p.with(func() { called = p.served > 0 })
				return called
			})
			equal(t, u.outside("grep -rl real-.*-token-0 ~ || true"), "")
		})
	}
}

func TestLoginRoutesLetNoRealTokenIn(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.needs("curl", "curl")
	p := newProvider(t, false)
	file := u.write("~/.claude/.credentials.json", fmt.Sprintf(`{"claudeAiOauth": {"accessToken": "%s", "refreshToken": "%s"}}`, p.token("access"), p.token("refresh")))
	flags := append(p.Flags("platform.claude.com", "api.anthropic.com"), "--agent", "claude")
	const route, standIn = " https://platform.claude.com/v1/oauth/token", `$(sed 's/.*%sToken":"//; s/".*//' ~/.claude/.credentials.json)`
	makeKey := `-d {} -H "Authorization: Bearer ` + fmt.Sprintf(standIn, "access") + `" --path-as-is https://api.anthropic.com/api/oauth/claude_cli/`
	for _, request := range []string{
		makeKey + "create_api_key", makeKey + "x/..%2fcreate_api_key", "-d code=made-up-code" + route + "?grant_type=authorization_code",
		"-F grant_type=authorization_code -F code=made-up-code" + route, "-d 'grant_type=refresh_token&Code=made-up-code'" + route,
	} {
		contains(t, u.inside("set -f; curl -s "+request, flags...), "hutch refused")
	}

	// The run ends while the provider is still answering.
	p.with(func() {
		p.delay = func() {
			_ = os.WriteFile(u.abs("asked"), nil, 0o644)
			time.Sleep(3 * time.Second)
		}
	})
	u.inside("curl -s -d grant_type=refresh_token -d refresh_token="+fmt.Sprintf(standIn, "refresh")+route+" & until test -e asked; do sleep 0.02; done; kill $! || true", flags...)
	equal(t, p.generation, 1)
	contains(t, testkit.Read(t, file), `"`+p.token("refresh")+`"`)

	u.inside(`sed -i 's/^{/{"mcpOAuth":1,/' ~/.claude/.credentials.json`, flags...)
	equal(t, u.inside("cat ~/.claude/.credentials.json", append(flags, "--login", "own")...), `{"mcpOAuth":1}`)
}
