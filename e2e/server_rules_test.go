//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

const theBox = "/v1/sandboxes/box"

func TestACallersSecretDoesNotWidenTheNetwork(t *testing.T) {
	u := newUser(t)
	d := u.hutchd("--policy", u.write("~/server.toml", "net = 'list'\nallow = ['*.docs.test', '@openai']"))
	d.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	d.ok("PUT", "/v1/secrets/GROQ_API_KEY?scope=sandbox:box", `{"value": "its own value"}`)
	for hosts, want := range map[string]int{"@a.docs.test": 200, "@api.openai.com": 200, "@other.test": 403, "@a.docs.test,other.test": 403, "@a.docs.test:22": 403, "": 403} {
		secret := `["GROQ_API_KEY` + hosts + `"]`
		d.gives(want, "POST", theBox+"/exec", `{"args": ["true"], "secrets": `+secret+`}`)
		d.gives(want, "POST", theBox+"/code", `{"code": "true", "language": "shell", "secrets": `+secret+`}`)
		d.gives(map[int]int{200: 204, 403: 403}[want], "PATCH", theBox, `{"policy": {"secret": `+secret+`}}`)
	}
	contains(t, d.visitor().call("exec", "box", "--secret", "GROQ_API_KEY@other.test", "true").stderr, "does not let a caller")
	d.gives(204, "PUT", "/v1/secrets/MORE?scope=sandbox:box", `{"value": "its own value", "hosts": ["a.docs.test"]}`)
	d.gives(403, "PUT", "/v1/secrets/MORE?scope=sandbox:box", `{"value": "its own value", "hosts": ["other.test"]}`)
	d.gives(403, "POST", "/v1/secrets?scope=sandbox:box&hosts=other.test", "MORE=its-own-value")
	lacks(t, d.ok("GET", theBox+"/explain", ""), "other.test")
}

func TestACallerCannotSendTheOperatorsKeyElsewhere(t *testing.T) {
	u := newUser(t)
	u.outside("printf " + realKey + " | hutch secret set ANTHROPIC_API_KEY")
	d := u.hutchd("--policy", u.write("~/server.toml", "secret = ['ANTHROPIC_API_KEY']"))
	const moved = `{"policy": {"env": "ANTHROPIC_BASE_URL=https://other.test"}}`
	d.gives(403, "POST", "/v1/sandboxes", moved)
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "policy": {"env": "OPENAI_BASE_URL=https://mine.test"}}`)
	d.gives(403, "PATCH", theBox, moved)
	d.ok("POST", theBox+"/exec", `{"args": ["true"], "env": ["ANTHROPIC_BASE_URL=https://other.test"]}`)
	lacks(t, d.ok("GET", theBox+"/explain", ""), "other.test")
}

func TestASecretStaysWhileACommandWouldLookItUpAgain(t *testing.T) {
	d := newUser(t).hutchd()
	const secret = "/v1/secrets/WORD?scope=sandbox:box"
	d.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	d.ok("PUT", secret, `{"value": "a decoy value"}`)
	d.ok("POST", theBox+"/processes", `{"args": ["sleep", "600"], "reveal": ["WORD"], "restart": true}`)
	d.gives(409, "DELETE", secret, "")
	d.ok("POST", theBox+"/stop", "")
	d.gives(409, "DELETE", secret, "")
	d.ok("DELETE", theBox+"/processes/1", "")
	d.gives(204, "DELETE", secret, "")
}

func TestACallerCannotWidenAWorkspace(t *testing.T) {
	u := newUser(t)
	u.write("notes", "first\n")
	u.gitInit()
	for own, wider := range map[string]string{"workspace = 'readonly'": "copy", "isolation = 'strict'": "live"} {
		d := u.hutchd("--policy", u.write("~/server.toml", fmt.Sprintf("project = %q\n%s", u.project, own)))
		d.key = u.outside(testkit.Build(t, "cmd/hutchd", false) + " key")
		asked := `{"policy": {"workspace": "` + wider + `"}}`
		d.gives(403, "POST", "/v1/sandboxes", asked)
		d.ok("POST", "/v1/sandboxes", `{"name": "`+wider+`"}`)
		d.gives(403, "PATCH", "/v1/sandboxes/"+wider, asked)
		d.gives(200, "POST", "/v1/explain", `{"policy": {"workspace": "readonly"}}`)
	}
}

func TestTheCapOnSandboxesHoldsAtOnceAndCountsNoRuns(t *testing.T) {
	u := newUser(t)
	u.inside("true")
	d := u.hutchd("--max-sandboxes", "2")
	d.ok("PUT", "/v1/secrets/WORD?scope=sandbox:later", `{"value": "its own value"}`)
	d.ok("PUT", "/v1/secrets/WORD?scope=sandbox:never", `{"value": "its own value"}`)
	d.ok("POST", "/v1/sandboxes", `{"name": "box"}`)
	var all sync.WaitGroup
	var refused atomic.Int64
	for i := range 8 {
		all.Go(func() {
			if status, _ := d.request("POST", []string{"/v1/sandboxes", theBox + "/fork"}[i%2], fmt.Sprintf(`{"name": "more%d"}`, i)); status == http.StatusTooManyRequests {
				refused.Add(1)
			}
		})
	}
	all.Wait()
	equal(t, refused.Load(), 7)
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "if_missing": true}`)
}

func TestMCPKeepsALease(t *testing.T) {
	t.Parallel()
	d := newUser(t).hutchd()
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "lease": 4}`)
	const call = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run_code", "arguments": {"language": "shell", "code": "sleep 7; echo $((6*7))"}}}`
	contains(t, d.ok("POST", theBox+"/mcp", call, "Accept", "application/json, text/event-stream"), `"text":"42`)
}

func TestANewKeyInTheEnvironmentEndsTheOld(t *testing.T) {
	u := newUser(t)
	var d *daemon
	old, fresh := strings.Repeat("a", 20), strings.Repeat("b", 20)
	for _, key := range []string{old, fresh} {
		u.setenv("HUTCHD_API_KEY=" + key)
		d = u.hutchd()
		d.key = key
		d.gives(200, "GET", "/healthz", "")
	}
	d.key = old
	d.gives(401, "GET", "/healthz", "")
}

func TestTheOperatorCanEndEverySession(t *testing.T) {
	u := newUser(t)
	d := u.hutchd()
	hutchd := testkit.Build(t, "cmd/hutchd", false)
	unused := strings.TrimPrefix(u.outside(hutchd+" link --url "+d.url), d.url)
	response, err := http.Post(d.link, "", nil) //nolint:noctx // the server is the test's
	testkit.Check(t, err)
	defer response.Body.Close()
	var half string
	_, err = fmt.Fscanf(response.Body, `{"session":%q}`, &half)
	testkit.Check(t, err)
	statuses := func() (all string) {
		for _, path := range []string{"/", "/dashboard/settings", unused} {
			status, _ := d.request("GET", path, "", "Cookie", "hutch_session="+response.Cookies()[0].Value, "Hutch-Session", half)
			all += fmt.Sprint(status, " ")
		}
		return all
	}
	equal(t, statuses(), "200 200 200 ")
	u.outside(hutchd + " signout")
	equal(t, statuses(), "401 401 401 ")
	d.ok("GET", "/healthz", "")
}

func TestACallerCannotLiftTheRequestRulesOfTheOperatorsSecret(t *testing.T) {
	u := newUser(t)
	u.outside("printf " + realKey + " | hutch secret set TOKEN")
	d := u.hutchd("--policy", u.write("~/server.toml", "secret = ['TOKEN@api.own.test']\nallow = ['GET api.own.test/**']"))
	for _, rule := range []string{"api.own.test", "api.own.test:443", "*.own.test", "DELETE api.own.test/**", "@ai"} {
		d.gives(403, "POST", "/v1/sandboxes", fmt.Sprintf(`{"policy": {"allow": [%q]}}`, rule))
	}
	d.ok("POST", "/v1/sandboxes", `{"policy": {"allow": ["other.test"]}}`)
}

func TestAServersSandboxesHaveFewerThreads(t *testing.T) {
	u := newUser(t)
	d := u.hutchd("--permit", "project")
	pids := func(name, policy string) string {
		d.ok("POST", "/v1/sandboxes", fmt.Sprintf(`{"name": %q, "policy": %s}`, name, policy))
		return fmt.Sprint(u.stats(name).Limits.Pids)
	}
	equal(t, pids("usual", `{}`), "512")
	equal(t, pids("asked", `{"pids": 1000}`), "1000")
	u.write("hutch.toml", "pids = 64\n")
	u.must("trust", "--yes")
	equal(t, pids("own", fmt.Sprintf(`{"project": %q}`, u.project)), "64")
	u.write("~/.config/hutch/config.toml", "pids = 2000\n")
	equal(t, pids("set", `{}`), "2000")
}
