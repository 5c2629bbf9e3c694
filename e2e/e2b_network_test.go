//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// reached returns those of a.test and b.test that answer, as "a", "b" or "ab".
func (c *envdClient) reached() string {
	c.bash("for h in a b; do curl -sm 10 http://$h.test/ | grep -qx reached && printf $h; done > /tmp/reached")
	return strings.TrimPrefix(c.send("GET", "/files?path=/tmp/reached", ""), "200 ")
}

func (c *envdClient) setNetwork(body string) {
	c.d.ok("PUT", "/sandboxes/"+c.SandboxID+"/network", body)
}

func sayReached(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }

func TestE2BsClosedSandboxGainsNoHostLater(t *testing.T) {
	u := newUser(t)
	u.behindProxy(sayReached)
	d := u.hutchd()
	c := d.e2bSandbox(`{"allow_internet_access": false}`)
	u.write("~/.config/hutch/config.toml", "allow = ['a.test']")
	d.ok("POST", "/sandboxes/"+c.SandboxID+"/pause", `{"memory": false}`)
	d.ok("POST", "/sandboxes/"+c.SandboxID+"/connect", "{}")
	equal(t, c.reached(), "")
	c.bash("word=remembered")
	c.setNetwork("{}")
	equal(t, c.reached(), "ab")
	contains(t, c.bash("echo $word"), "remembered")
}

func TestE2BsAllowOutNarrowsTheOperatorsList(t *testing.T) {
	u := newUser(t)
	u.behindProxy(sayReached)
	d := u.hutchd("--policy", u.write("~/server.toml", "net = 'list'\nallow = ['a.test', 'b.test']"))
	c := d.e2bSandbox(`{"network": {"allowOut": ["a.test"], "denyOut": ["0.0.0.0/0"]}}`)
	equal(t, c.reached(), "a")
	c.setNetwork(`{"allowOut": ["b.test"], "denyOut": ["0.0.0.0/0"]}`)
	equal(t, c.reached(), "b")
	c.setNetwork("{}")
	equal(t, c.reached(), "ab")
}

func TestE2BsAddressRulesHoldForTraffic(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	serve := func(address string) string {
		return testkit.Serve(t, "tcp", address+":0", func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 4096))
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\nContent-Length: 7\r\n\r\nreached")
		})
	}
	routes := fmt.Sprintf("route = ['a.test:80=%s', 'b.test:80=%s']", serve("127.0.0.4"), serve("127.0.0.5"))
	c := u.hutchd("--policy", u.write("~/server.toml", routes)).e2bSandbox("{}")
	for rules, want := range map[string]string{
		`{"denyOut": ["127.0.0.4"]}`:                               "b",
		`{"denyOut": ["127.0.0.4/30"]}`:                            "",
		`{"denyOut": ["127.0.0.8/30"]}`:                            "ab",
		`{"denyOut": ["127.0.0.4/30"], "allowOut": ["127.0.0.4"]}`: "a",
		`{"denyOut": ["0.0.0.0/0"]}`:                               "",
	} {
		c.setNetwork(rules)
		equal(t, rules+c.reached(), rules+want)
	}
}

func TestE2BsRulesAddHeadersThatStayOutside(t *testing.T) {
	const token = "token-that-stays-outside"
	u := newUser(t)
	u.behindProxy(func(w http.ResponseWriter, r *http.Request) {
		got := strings.Join(r.Header.Values("Authorization"), ",")
		fmt.Fprintf(w, "real=%t tier=%s; %s %s", got == "Bearer "+token, r.Header.Get("X-Tier"), got, strings.TrimPrefix(got, "Bearer "))
	})
	d := u.hutchd()
	const rules = `"rules": {
		"api.a.test": [{"transform": {"headers": {"authorization": "first"}}}, {"transform": {"headers": {"Authorization": "Bearer ` + token + `"}}}],
		"api.a.test:80": [{"transform": {"headers": {"X-Tier": "without TLS"}}}],
		"*.a.test": [{"transform": {"headers": {"X-Tier": "any"}}}]}`
	c := d.e2bSandbox(`{"network": {`+rules+`}}`, "Idempotency-Key", "once")
	box := "/sandboxes/" + c.SandboxID
	expect := func(c *envdClient, args, want string) {
		t.Helper()
		said := c.bash("curl -sSm 10 -H 'Authorization: own' " + args)
		contains(t, said, want)
		lacks(t, said, token)
	}
	const api, added, plain = "https://api.a.test/", "real=true tier=;", "real=false tier=; own"
	expect(c, "--http1.1 "+api, added)
	expect(c, "--http2 "+api, added)
	expect(c, "https://other.a.test/", "real=false tier=any; own")
	for _, url := range []string{"https://a.test/", "http://api.a.test/", "https://api.a.test:8443/"} {
		expect(c, url, plain)
	}
	explained := d.ok("GET", "/v1"+box+"/explain", "")
	contains(t, explained, "header Authorization")
	lacks(t, explained+c.bash("env")+d.ok("GET", box, ""), token)
	equal(t, u.outside("grep -rlsF -D skip -e "+token+" ~ "+d.log+" || true"), "")

	var forks []struct{ Sandbox *envdClient }
	testkit.Check(t, json.Unmarshal([]byte(d.ok("POST", box+"/fork", "{}")), &forks))
	forks[0].Sandbox.d = d
	expect(forks[0].Sandbox, api, added)
	d.ok("POST", box+"/snapshots", `{"name": "kept"}`)
	expect(d.e2bSandbox(`{"templateID": "kept"}`), api, plain)

	c.setNetwork("{}")
	expect(c, api, plain)
	c.setNetwork(`{"denyOut": ["0.0.0.0/0"], "allowOut": ["b.test"], ` + rules + `}`)
	expect(c, api, "not on the list")
	c.setNetwork("{" + rules + "}")
	expect(c, api, added)
}
