//go:build linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// companyProxy is the way to hosts that have no route. It wants a login.
type companyProxy struct {
	testkit.Server
	url string
	// asked has the first line of each request that it let through.
	asked chan string
}

func (u *user) behindProxy(handler http.HandlerFunc) companyProxy {
	p := companyProxy{Server: testkit.ServeTLS(u.t, handler), asked: make(chan string, 1000)}
	address := testkit.ServeHTTP(u.t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ada:p@ss word")) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		if p.asked <- r.Method + " " + r.RequestURI; r.Method != http.MethodConnect {
			handler(w, r)
			return
		}
		upstream, err := net.Dial("tcp", p.Addr)
		if err != nil {
			return
		}
		defer upstream.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(upstream, client)
			upstream.Close()
		}()
		_, _ = io.Copy(client, upstream)
	})
	p.url = "http://ada:p%40ss%20word@" + address
	u.needs("curl", "curl")
	u.setenv("HTTPS_PROXY="+p.url, "http_proxy="+p.url, "SSL_CERT_FILE="+p.CA)
	return p
}

func TestCompanyProxyIsUsedAndSecretsAreStillAdded(t *testing.T) {
	u := newUser(t)
	proxy := u.behindProxy(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Api-Key") == realKey, r.Header.Get("Proxy-Authorization"))
	})
	u.setenv("KEY="+realKey, "NO_PROXY=.direct.test")
	flags := []string{"--secret", "KEY@api.test", "--allow", "plain.test,a.direct.test"}
	equal(t, u.inside(`test -z "$(env | grep -i -e _proxy= -e p%40ss)"; curl -sS -H "x-api-key: $KEY" https://api.test/ https://plain.test/`, flags...), "truefalse")
	equal(t, <-proxy.asked+", "+<-proxy.asked, "CONNECT api.test:443, CONNECT plain.test:443")
	equal(t, u.inside("curl -sS http://plain.test/a?b", flags...), "falseBasic xxxxxxxxxxxxxxxxxxxx")
	equal(t, <-proxy.asked, "GET http://plain.test/a?b")

	contains(t, u.inside("curl -s https://other.test/", flags...), "not on the list")
	contains(t, u.inside("curl -s https://a.direct.test/", flags...), "could not reach it")
	contains(t, u.inside("curl -s -X CONNECT --request-target plain.test:22 http://plain.test/", flags...), "for the proxy")
	equal(t, len(proxy.asked), 0)
	for setting, want := range map[string]string{strings.Replace(proxy.url, "ada", "bob", 1): "407", "socks5://hunter22@proxy.test": "is not like"} {
		u.setenv("HTTPS_PROXY=" + setting)
		said := u.inside("curl -s https://plain.test/", flags...) + u.must("events")
		contains(t, said, want)
		lacks(t, said, "hunter22", "p%40ss")
	}
}

func TestRedirectIsNamedAndALiveAllowFixesIt(t *testing.T) {
	u := newOwner(t)
	u.behindProxy(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "site.test" {
			http.Redirect(w, r, "https://cdn.test/file", http.StatusFound)
			return
		}
		sayOK(w, r)
	})
	const download = "curl -sL https://site.test/file"
	s := u.start("--name", "job", "--allow", "site.test", "--deny", "bad.test")
	contains(t, s.ask(download), "hutch refused cdn.test:443", "hutch allow job cdn.test")
	u.must("allow", "job", "cdn.test")
	equal(t, s.ask(download), "ok")
	contains(t, u.call("allow", "job", "bad.test").stderr, "stays refused", "drop --deny bad.test")
	contains(t, u.call("allow", "job", "a..b").stderr, "not a host name")
	u.must("deny", "job", "GET cdn.test/file")
	contains(t, s.ask(download), "a rule denies it")
	s.end()

	contains(t, u.inside(download, "--allow", "site.test"), "refused")
	contains(t, u.call("allow", "job", "cdn.test").stderr, "has ended")
	u.must("allow", "job", "cdn.test", "--always")
	equal(t, u.inside(download, "--allow", "site.test"), "ok")
	contains(t, u.inside(download, "--allow", "site.test", "--workspace", "private"), "refused")
	equal(t, u.settings(), "allow=cdn.test hutch allow --always")
	u.must("allow", "--forget", "cdn.test")

	u.must("create", "box", "-C", ".", "--allow", "site.test")
	contains(t, u.in("box", download), "refused")
	u.outside("hutch allow box cdn.test; hutch stop box")
	equal(t, u.in("box", download), "ok")
}

func TestAskWaitsForAnAnswerFromOutside(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	u.behindProxy(sayOK)
	u.must("create", "box", "-C", ".", "--net", "ask")
	waitsFor := func(rule string) {
		t.Helper()
		testkit.Eventually(t, "it waits for "+rule, func() bool {
			box := decode[[]hutch.Sandbox](u, "ls")[0]
			return box.NeedsYou && slices.Equal(box.Questions, []string{rule})
		})
	}
	id := u.must("exec", "box", "-d", "curl", "-s", "https://one.test/")
	waitsFor("one.test")
	u.in("box", "! hutch allow box one.test")
	waitsFor("one.test")
	u.must("allow", "box", "one.test")
	u.awaitLog("box", id, "ok")

	term := u.openTerminal()
	term.enter("hutch events -f box")
	for _, step := range []struct{ request, rule, answer, outcome string }{
		{"https://two.test/", "two.test", "a", "ok"}, {"https://three.test/", "three.test", "n", "the user said no"},
		{"-d x https://github.com/gist", "POST github.com/gist", "y", "ok"},
	} {
		id = u.must(strings.Fields("exec box -d curl -s " + step.request)...)
		term.see("Allow " + step.rule + " for box?")
		term.enter(step.answer)
		u.awaitLog("box", id, step.outcome)
	}
	contains(t, u.in("box", "curl -s https://three.test/"), "the user said no")
	equal(t, decode[[]hutch.Sandbox](u, "ls")[0].NeedsYou, false)
	r := u.try("curl -s https://two.test/; curl -sm 3 https://four.test/ || true", "--net", "ask", "--name", "job")
	equal(t, r.stdout, "ok")
	contains(t, r.stderr, "`hutch allow job four.test`", "nobody answered")
}

func TestRequestRulesAndTheirLog(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	u.setenv("KEY=" + realKey)
	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or it resets the stream, which an old curl takes for a failure
		fmt.Fprint(w, r.Method, r.Header.Get("X-Http-Method-Override"), " ", r.RequestURI)
	})
	flags := append(server.Flags("api.test", "other.test"), "--secret", "KEY@api.test", "--allow", "GET api.test/acme/**", "--allow", "post api.test/acme/*/notes", "--deny", "api.test/acme/keys/**")
	for _, version := range []string{"--http1.1", "--http2"} {
		s := u.start(flags...)
		for request, want := range map[string]string{
			"/acme/a?q=1": "GET /acme/a?q=1", "/other/../acme/a": "GET /acme/a", "/acme/a/notes -d x": "POST /acme/a/notes",
			"/acme/a -H X-HTTP-Method-Override:DELETE": "GET /acme/a", "/acme/a -X DELETE": "--allow 'DELETE api.test/acme/a'",
			"/acme/../other": "refused GET api.test:443/other", "/acme/%2e%2E/other": "refused", "/acme/..%2fother": "hides a ..", "/acme/..;/other": "hides a ..",
			"/acmeX": "refused", "/acme//KEYS;v=1/1": "a rule denies it", "/acme/keys%2f1": "a rule denies it", "/acme/a/b/notes -d x": "refused",
		} {
			contains(t, s.ask("set -f; url='"+request+"'; curl -s --path-as-is "+version+" https://api.test$url"), want)
		}
		s.end()
	}
	u.inside(`curl -sd 12345 -H "Authorization: $KEY" 'https://api.test/acme/a/notes?token=hunter22' https://other.test/tunnelled`, append(flags, "--name", "plain")...)
	u.inside(`curl -s --http1.1 https://other.test/inspected/$KEY`, append(server.Flags("other.test"), "--name", "inspected", "--inspect", "--reveal", "KEY")...)
	log := u.must("events", "--json", "plain") + u.must("events", "--json", "inspected")
	contains(t, log, `"method":"POST","path":"/acme/a/notes","status":200,"sent":5,"received":33`, `"path":"/inspected/****`)
	lacks(t, log, "hunter22", "tunnelled", realKey)
}

func TestPresetsOnlyDownload(t *testing.T) {
	u := newUser(t)
	u.needs("Node.js 24", "node", "npm")
	asked := make(chan string, 100)
	registry := testkit.ServeHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			asked <- r.Method + " " + r.URL.Path
		}
		_, _ = io.WriteString(w, "{}")
	})
	u.write("~/.npmrc", fmt.Sprintf("registry=http://%s/\n//%[1]s/:_authToken=made-up-token\nupdate-notifier=false\n", registry))
	u.write("package.json", `{"name": "app", "version": "1.0.0", "dependencies": {"dep": "1.0.0"}}`)
	u.write("package-lock.json", `{"lockfileVersion": 3, "packages": {"": {"dependencies": {"dep": "1.0.0"}}, "node_modules/dep": {"version": "1.0.0"}}}`)
	u.inside("npm audit")
	equal(t, <-asked, "POST /-/npm/v1/security/advisories/bulk")
	contains(t, u.refused("npm publish").stderr, "@registries allows only downloads", "--allow 'PUT localhost:")
	u.inside("npm publish", "--allow", "PUT "+registry+"/app")
	close(asked)
	puts := 0
	for request := range asked {
		puts += strings.Count(request, "PUT")
	}
	equal(t, puts, 1)

	u.needs("curl", "curl")
	for _, upload := range []string{"-X GET -d x " + registry + "/a", "-d x " + registry + "/files/git-upload-pack", "-d x " + registry + "/-/npm/v1/security/audits?content=x"} {
		contains(t, u.inside("set -f; curl -s "+upload), "allows only downloads")
	}

	host := serveGit(u, "github.com")
	flags := host.Flags("github.com")
	u.inside("git clone -q https://github.com/public/app.git /tmp/app", flags...)
	contains(t, u.refused("git clone -q https://github.com/public/app.git /tmp/app; cd /tmp/app; git push origin main:new", flags...).stderr, "@github-downloads allows only downloads")
	u.inside("git clone -q https://github.com/public/app.git /tmp/app; cd /tmp/app; git push origin main:new", append(flags, "--allow", "github.com")...)
}

func TestHostServiceThatSpeaksFirstAnswers(t *testing.T) {
	u := newUser(t)
	granted, neighbour := testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet), testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet)
	read := func(address string) string {
		return "bash -c 'head -1 < /dev/tcp/" + strings.Replace(address, ":", "/", 1) + "'"
	}
	flags := []string{"--inspect", "--route", granted + "=" + granted}
	equal(t, u.inside(read(granted), flags...), "hello")
	u.refused(read(neighbour), flags...)
	// Its greeting does not earn a tunnel past request rules.
	equal(t, u.try(read(granted), append(flags, "--allow", "GET "+granted)...).stdout, "")
}

func TestSandboxCannotHoldUpADenyOrARotation(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.ToUpper(r.Header.Get("Authorization")))
	})
	u.write("app.env", "A=1")
	u.write("hutch.toml", "env-file = 'app.env'\nsecret = 'TOKEN@api.test'")
	u.outside("hutch trust; echo first-value | hutch secret set TOKEN")
	u.must(append([]string{"create", "box", "-C", "."}, server.Flags("api.test")...)...)
	s := u.start(append(server.Flags("api.test"), "--name", "job")...)
	both := func() string {
		const call = `curl -sH "Authorization: ${TOKEN:-}" https://api.test/ | head -c 5`
		return s.ask(call) + " " + u.in("box", call)
	}
	u.in("box", "rm app.env; echo oops > hutch.toml")
	u.outside("echo second-value | hutch secret set TOKEN")
	equal(t, both(), "SECON SECON")
	u.must("secret", "rm", "TOKEN")
	equal(t, both(), "HUTCH ")
	u.outside("hutch deny box api.test; hutch deny job api.test")
	equal(t, both(), "hutch hutch")
}
