//go:build linux

package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

// A demand is what a route asks of its caller, with a body that is valid.
type demand struct {
	least team.Role
	// changes means that a key which can only read is refused.
	changes bool
	body    string
}

// demands has every route of an organisation. {member} is an ordinary one, and not the caller.
var demands = map[string]demand{
	"GET /v1/orgs":                                        {team.Operator, false, ""},
	"POST /v1/orgs":                                       {team.Operator, true, `{"id": "acme"}`},
	"GET /v1/orgs/{org}":                                  {team.Ordinary, false, ""},
	"PATCH /v1/orgs/{org}":                                {team.Owner, true, `{"quota": {"sandboxes": 99}}`},
	"GET /v1/orgs/{org}/audit":                            {team.Admin, false, ""},
	"GET /v1/orgs/{org}/members":                          {team.Ordinary, false, ""},
	"POST /v1/orgs/{org}/members":                         {team.Admin, true, `{"email": "{org}@new.test"}`},
	"PATCH /v1/orgs/{org}/members/{member}":               {team.Admin, true, `{"quota": {"sandboxes": 9}}`},
	"POST /v1/orgs/{org}/members/{member}/offboard":       {team.Admin, true, `{}`},
	"POST /v1/orgs/{org}/members/{member}/restore":        {team.Admin, true, `{"successor": "owner@acme.test"}`},
	"POST /v1/orgs/{org}/members/{member}/purge":          {team.Admin, true, ""},
	"POST /v1/orgs/{org}/members/{member}/skip":           {team.Admin, true, ""},
	"GET /v1/orgs/{org}/handovers":                        {team.Admin, false, ""},
	"GET /v1/orgs/{org}/keys":                             {team.Ordinary, false, ""},
	"POST /v1/orgs/{org}/keys":                            {team.Operator, true, `{"name": "theirs", "scopes": ["run"], "member": "{member}"}`},
	"DELETE /v1/orgs/{org}/keys/{id}":                     {team.Admin, true, ""},
	"GET /v1/orgs/{org}/providers":                        {team.Ordinary, false, ""},
	"PUT /v1/orgs/{org}/providers/{style}":                {team.Admin, true, `{"key": "sk-made-up-for-a-test"}`},
	"DELETE /v1/orgs/{org}/providers/{style}":             {team.Admin, true, ""},
	"GET /v1/orgs/{org}/usage":                            {team.Ordinary, false, ""},
	"DELETE /v1/orgs/{org}/members/{member}/virtual-keys": {team.Admin, true, ""},
}

var (
	// operators are the other routes that no member may use, and readers those that any key of theirs may.
	operators = regexp.MustCompile(`^(GET /(metrics|healthz|readyz|v1/doctor)|POST /v1/prune|(POST|PUT|DELETE) /v1/images|\w+ /dashboard/settings)$`)
	readers   = regexp.MustCompile(`^GET /v1/(me|openapi.*|events|images|sandboxes|sandboxes/\{name\}(/questions)?)$`)
	// pages take no key, or need none. Those of a sign-in have tests of their own.
	pages = regexp.MustCompile(`^(GET /(\{\$\}|static/.*|livez)|\w+ /(signin|signout|auth/.*)|preview)$`)
)

// bodies are valid for the routes of a sandbox that end so.
var bodies = map[string]string{
	"exec": `{"args": ["true"]}`, "stream": `{"args": ["true"]}`, "processes": `{"args": ["true"]}`, "code": `{"code": "true", "language": "shell"}`,
	"allow": `{"rule": "a.test"}`, "deny": `{"rule": "b.test"}`, "decline": `{"rule": "c.test"}`, "fork": `{"name": "fork", "count": 0}`, "previews": `{"port": 80}`,
}

// everyRoute returns the patterns of a server's front, and those of a desk.
func everyRoute(u *user) (front, desk []string) {
	h, err := hub.Open(hub.Settings{Options: hutch.Options{Program: u.hutch, StateDir: u.root + "/routes"}}, slog.New(slog.DiscardHandler))
	testkit.Check(u.t, err)
	defer h.Close()
	s, err := server.Listen(h, server.Listening{Address: "127.0.0.1:0"})
	testkit.Check(u.t, err)
	d, err := h.Desk(u.t.Context(), "")
	testkit.Check(u.t, err)
	for into, routes := range map[*[]string][]hub.Route{&front: h.Routes(), &desk: d.Routes()} {
		for _, route := range routes {
			if !pages.MatchString(route.Pattern) {
				*into = append(*into, route.Pattern)
			}
		}
		slices.Sort(*into)
	}
	ended, end := context.WithCancel(u.t.Context())
	end()
	testkit.Check(u.t, s.Serve(ended))
	return front, desk
}

// A person calls with a key, or with the headers of a session.
type person struct {
	*daemon
	role                team.Role
	headers             []string
	outsider, onlyReads bool
}

// knock fills in a pattern. It leaves a stream once that has sent something.
func (p person) knock(pattern, body string, fill *strings.Replacer, headers ...string) (int, string) {
	t := p.u.t
	method, path, hasMethod := strings.Cut(pattern, " ")
	if !hasMethod {
		method, path = "POST", method
	}
	r, err := http.NewRequestWithContext(t.Context(), method, p.url+fill.Replace(path)+"?path=x&to=y&file=f.png&name=i&scope=sandbox:none", strings.NewReader(fill.Replace(body)))
	testkit.Check(t, err)
	for pair := range slices.Chunk(slices.Concat([]string{"X-API-Key", p.key, "Content-Type", "application/json"}, p.headers, headers), 2) {
		r.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	testkit.Check(t, err)
	defer response.Body.Close()
	reply, piece := "", make([]byte, 4096)
	for err == nil && strings.Trim(reply, "{}\n") == "" {
		var n int
		n, err = io.ReadAtLeast(response.Body, piece, 1)
		reply += string(piece[:n])
	}
	return response.StatusCode, reply
}

func (d *daemon) operatorSession() []string {
	r, err := http.NewRequestWithContext(d.u.t.Context(), "POST", d.link, nil)
	testkit.Check(d.u.t, err)
	response, err := http.DefaultTransport.RoundTrip(r)
	testkit.Check(d.u.t, err)
	defer response.Body.Close()
	var reply struct{ Session string }
	testkit.Check(d.u.t, json.NewDecoder(response.Body).Decode(&reply))
	return []string{hub.SessionHeader, reply.Session, "Cookie", hub.SessionCookie + "=" + response.Cookies()[0].Value}
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	d := u.hutchd()
	owner, ada, bob := d.foundAcme()
	owner.ok("POST", acme+"/members", `{"email": "admin@acme.test", "role": "admin"}`)
	u.operate("org", "add", "other", "--owner", "boss@other.test")
	people := map[string]person{
		"the operator":                      {daemon: d, role: team.Operator, headers: d.operatorSession()},
		"a key of the operator's":           {daemon: d},
		"the owner":                         {daemon: owner, role: team.Owner},
		"an admin":                          {daemon: d.as("admin@acme.test"), role: team.Admin},
		"a member":                          {daemon: bob, role: team.Ordinary},
		"the owner's key that reads":        {daemon: d.as("owner@acme.test", "read"), role: team.Owner, onlyReads: true},
		"the owner of another organisation": {daemon: d.as("boss@other.test"), role: team.Owner, outsider: true},
	}
	front, desk := everyRoute(u)
	var ofOrgs, ofSandboxes int
	for _, pattern := range slices.Concat(front, desk) {
		if strings.Contains(pattern, " /v1/orgs") {
			ofOrgs++
			checkDemand(t, pattern, people, owner)
		} else {
			ofSandboxes++
			checkSandboxRoute(t, pattern, slices.Contains(desk, pattern), people, person{daemon: ada})
		}
	}
	if t.Logf("%d routes of organisations and %d others, for %d callers", ofOrgs, ofSandboxes, len(people)); ofOrgs != len(demands) || ofSandboxes < 100 {
		t.Errorf("there are only %d and %d routes", ofOrgs, ofSandboxes)
	}
}

func checkDemand(t *testing.T, pattern string, people map[string]person, owner *daemon) {
	demand, known := demands[pattern]
	if !known {
		t.Errorf("say in demands who may use %s", pattern)
	}
	for name, p := range people {
		// Each gets a member and a key of their own to act on.
		target := asked[team.Member](owner, "POST", acme+"/members", fmt.Sprintf(`{"email": "%s@acme.test"}`, rand.Text()))
		_, reply := people["the operator"].knock("POST "+acme+"/keys", `{"name": "k", "scopes": ["read"], "member": "`+target.ID+`"}`, strings.NewReplacer())
		var key team.Key
		testkit.Check(t, json.Unmarshal([]byte(reply), &key))
		if strings.HasSuffix(pattern, "/restore") || strings.HasSuffix(pattern, "/purge") {
			owner.awaitStep(asked[team.Handover](owner, "POST", acme+"/members/"+target.ID+"/offboard", `{}`).ID, team.Done)
		} else if strings.Contains(pattern, "{style}") {
			owner.ok("PUT", acme+"/providers/openai", `{"key": "sk-made-up-for-a-test"}`)
		}
		ids := []string{"{member}", target.ID, "{id}", key.ID, "{style}", "openai"}
		lastAct := func() (last string) {
			for _, entry := range asked[[]struct{ Hash, Actor string }](owner, "GET", acme+"/audit?limit=50", "") {
				if !strings.Contains(entry.Actor, "hutchd") {
					last = cmp.Or(last, entry.Hash)
				}
			}
			return last
		}
		before := lastAct()
		status, reply := p.knock(pattern, demand.body, strings.NewReplacer(append(ids, "{org}", "acme")...))
		switch may := p.role.AtLeast(demand.least) && !p.outsider && (!p.onlyReads || !demand.changes); {
		case may && status >= 300 && pattern != "POST /v1/orgs", may && pattern == "POST /v1/orgs" && status != http.StatusConflict:
			t.Errorf("%s gave %s %d: %s", pattern, name, status, reply)
		case !may && status != http.StatusForbidden && status != http.StatusNotFound, !may && lastAct() != before:
			t.Errorf("%s did not refuse %s: %d %s", pattern, name, status, reply)
		case p.outsider && strings.Contains(pattern, "{org}"):
			_, missing := p.knock(pattern, demand.body, strings.NewReplacer(append(ids, "{org}", "none")...))
			equal(t, strings.ReplaceAll(missing, "none", "acme"), reply)
			// Nor does a foreign member or key count in their own organisation.
			status, reply := p.knock(pattern, demand.body, strings.NewReplacer(append(ids, "{org}", "other")...))
			if namesOne := strings.Contains(pattern+demand.body, "{member}") || strings.Contains(pattern, "{id}"); namesOne && status != http.StatusNotFound {
				t.Errorf("%s gave %d for another organisation's id: %s", pattern, status, reply)
			}
		}
	}
}

// checkSandboxRoute requires that to everybody but its holder, a sandbox is like one that does not exist.
func checkSandboxRoute(t *testing.T, pattern string, ofE2B bool, people map[string]person, holder person) {
	id := asked[struct{ SandboxID string }](holder.daemon, "POST", "/sandboxes", `{"templateID": "base"}`).SandboxID
	missing := id[:3] + "a" + id[4:len(id)-14] + "aa" + id[len(id)-13:]
	body := cmp.Or(bodies[pattern[strings.LastIndexByte(pattern, '/')+1:]], "{}")
	if !ofE2B {
		body = strings.Replace(body, `, "count": 0`, "", 1)
	}
	if strings.HasPrefix(pattern, "GET ") || strings.HasPrefix(pattern, "DELETE ") {
		body = ""
	}
	named := func(name string) *strings.Replacer {
		return strings.NewReplacer("{name}", name, "{id}", map[bool]string{true: name, false: "1"}[ofE2B], "{secret}", "A")
	}
	for name, p := range people {
		isMember := p.role != "" && p.role != team.Operator
		status, reply := p.knock(pattern, body, named(id))
		switch refused := isMember && (operators.MatchString(pattern) || p.onlyReads && !readers.MatchString(pattern)); {
		case refused && status != http.StatusForbidden && (status != http.StatusUnauthorized || !ofE2B) && status != http.StatusTooManyRequests:
			t.Errorf("%s did not refuse %s: %d %s", pattern, name, status, reply)
		case !refused && isMember && !ofE2B && (status == http.StatusForbidden || status == http.StatusUnauthorized):
			t.Errorf("%s refused %s: %s", pattern, name, reply)
		case strings.Contains(pattern, "{name}") || strings.Contains(pattern, "{id}"):
			if _, other := p.knock(pattern, body, named(missing)); status != http.StatusUnauthorized && status != http.StatusTooManyRequests &&
				strings.Trim(strings.ReplaceAll(other, missing, id), "{}\n") != strings.Trim(reply, "{}\n") && !strings.Contains(other, "too many") {
				t.Errorf("%s tells %s of another's sandbox: %s, against %s", pattern, name, reply, other)
			}
		case strings.Contains(reply, id):
			t.Errorf("%s tells %s of another's sandbox: %s", pattern, name, reply)
		}
		if status, reply := p.knock(pattern, body, named(id), "E2b-Sandbox-Id", id); ofE2B && status != http.StatusUnauthorized && status != http.StatusTooManyRequests {
			t.Errorf("%s let %s in at another's desk: %d %s", pattern, name, status, reply)
		}
	}
	if _, reply := holder.knock(pattern, body, named(id)); strings.Contains(reply, "there is no sandbox") || strings.Contains(reply, "doesn't exist") {
		t.Errorf("%s does not find the sandbox for its holder: %s", pattern, reply)
	}
	for _, name := range holder.sandboxNames() {
		holder.ok("DELETE", "/v1/sandboxes/"+name, "")
	}
}
