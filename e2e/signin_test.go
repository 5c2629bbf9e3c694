//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"

	"github.com/hutch/hutch/internal/testkit"
)

const clientSecret = "the-clients-own-secret"

// federated is a hutchd whose people sign in at a real OpenID provider, and a browser of theirs.
type federated struct {
	*browser
	*daemon
}

func newFederated(t *testing.T) federated {
	u := newUser(t)
	if os.Getenv(databaseVariable) == "postgres" {
		u.setenv("HUTCHD_DATABASE=" + testkit.Postgres(t))
	}
	var handler atomic.Pointer[http.Handler]
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*handler.Load()).ServeHTTP(w, r) }))
	t.Cleanup(provider.Close)
	// To the browser this is another site than hutchd's 127.0.0.1, as a real provider is.
	issuer := strings.Replace(provider.URL, "127.0.0.1", "localhost", 1) + "/"
	u.operate("org", "add", "acme", "--owner", "ada@acme.test")
	u.operate("org", "add", "rival", "--owner", "rex@rival.test")
	u.setenv("ACME_SECRET=" + clientSecret)
	d := u.hutchd("--team", u.write("~/team.toml", fmt.Sprintf(`version = 1
[[signin]]
id = "acme"
label = "Acme <b>ID</b>"
org = "acme"
issuer = %q
client-id = "hutch"
secret-env = "ACME_SECRET"
domains = ["acme.test"]
`, issuer)))

	people := map[string]storage.User{}
	for name, domain := range map[string]string{"ada": "acme.test", "bob": "acme.test", "eve": "elsewhere.test"} {
		people[name] = storage.User{ID: name, Username: name, Password: "password", FirstName: name, LastName: markup, Email: name + "@" + domain, EmailVerified: true}
	}
	data, _ := json.Marshal(people)
	users, err := storage.StoreFromFile(u.write("~/people.json", string(data)))
	testkit.Check(t, err)
	clients := map[string]*storage.Client{"hutch": storage.WebClient("hutch", clientSecret, d.url+"/auth/callback/acme")}
	var served http.Handler = exampleop.SetupServer(issuer, storage.NewStorageWithClients(users, clients), nil, false)
	handler.Store(&served)
	return federated{newBrowser(t), d}
}

// signIn begins at a page that offers the provider.
func (c federated) signIn(page, name string) {
	c.t.Helper()
	c.do(chromedp.Navigate(page))
	c.press("Sign in with Acme <b>ID</b>")
	c.fill("username", name)
	c.fill("password", "password")
	c.press("Login")
}

func (c federated) me() string {
	c.t.Helper()
	c.until(`document.querySelector(".brand")`)
	return c.eval(`fetch("/v1/me", {headers: {"Hutch-Session": localStorage.getItem("hutch-session")}}).then(r => r.text())`)
}

func TestChromiumSignsInThroughARealProvider(t *testing.T) {
	t.Parallel()
	c := newFederated(t)
	c.signIn(c.url, "eve")
	c.sees(`The domain of "eve@elsewhere.test" is not allowed here`)
	c.signIn(c.url, "ada")
	contains(t, c.me(), `"email":"ada@acme.test"`, `"role":"owner"`, `"operator":false`)
	c.press("Sign out")
	c.until(`document.querySelector(".door")`)

	// Another organisation cannot take Bob before he has come, and he needs no registration.
	rex := c.as("rex@rival.test")
	status, reply := rex.request("POST", "/v1/orgs/rival/members", `{"email": "Bob@acme.test", "role": "member"}`)
	contains(t, fmt.Sprint(status, reply), "409", "another organisation's")
	rex.ok("POST", "/v1/orgs/rival/members", `{"email": "bob@rival.test", "role": "member"}`)
	c.signIn(c.url, "bob")
	contains(t, c.me(), `"email":"bob@acme.test"`, `"role":"member"`, `"org":"acme"`)

	c.as("ada@acme.test").ok("POST", "/v1/orgs/acme/members/bob@acme.test/offboard", `{"successor": "ada@acme.test"}`)
	c.signIn(c.url, "bob")
	c.sees("You are not a member of this organisation")
	lacks(t, c.u.operate("member", "ls", "acme"), "eve@")
	lacks(t, testkit.Read(t, c.log), clientSecret)
}

// loginTerminal is a `hutch login` that waits for its browser.
type loginTerminal struct {
	process *exec.Cmd
	page    string
	stdin   io.Writer
	stderr  *bufio.Reader
}

func (u *user) beginLogin(args ...string) loginTerminal {
	u.t.Helper()
	l := loginTerminal{process: u.command(u.hutch, append([]string{"login"}, args...)...)}
	stderr, err := l.process.StderrPipe()
	testkit.Check(u.t, err)
	l.stdin, err = l.process.StdinPipe()
	testkit.Check(u.t, err)
	testkit.Check(u.t, l.process.Start())
	l.stderr = bufio.NewReader(stderr)
	first, _ := l.stderr.ReadString('\n')
	if l.page, _ = l.stderr.ReadString('\n'); !strings.HasPrefix(l.page, "http") {
		u.t.Fatal(first, l.page)
	}
	l.page = strings.TrimSpace(l.page)
	return l
}

// end returns its status, and the rest of what it says.
func (l loginTerminal) end() string {
	said, _ := io.ReadAll(l.stderr)
	_ = l.process.Wait()
	return fmt.Sprintf("status %d\n%s", l.process.ProcessState.ExitCode(), said)
}

func TestLoginGivesTheCommandLineAKey(t *testing.T) {
	t.Parallel()
	c, u := newFederated(t), newUser(t)
	const file = "~/.local/state/hutch/login.json"
	saved := func() *daemon {
		var login struct{ Token string }
		testkit.Check(t, json.Unmarshal([]byte(u.read(file)), &login))
		member := *c.daemon
		member.key = login.Token
		return &member
	}
	fails := func(args string, parts ...string) {
		t.Helper()
		r := u.call(strings.Fields(args)...)
		contains(t, fmt.Sprint("failed: ", r.status != 0, "\n", r.stderr), append(parts, "failed: true")...)
	}
	fails("login", "no server is named")
	fails("login http://hutch.test", "in the clear")
	fails("login "+c.url+"/path", "cannot be")

	// Nothing is made until the person says yes.
	l := u.beginLogin(c.url)
	c.signIn(l.page, "ada")
	c.press("Cancel")
	contains(t, l.end(), "status 1", "cancelled")
	contains(t, u.call("logout").stderr, "not logged in")

	opener := u.write("~/browser", "#!/bin/sh\necho \"$1\" >"+u.abs("~/opened")+"\n")
	testkit.Check(t, os.Chmod(opener, 0o755))
	u.setenv("BROWSER=" + opener)
	l = u.beginLogin(c.url)
	testkit.Eventually(t, "the browser is opened", func() bool {
		opened, _ := os.ReadFile(u.abs("~/opened"))
		return string(bytes.TrimSpace(opened)) == l.page
	})
	c.signIn(l.page, "ada")
	machine, _ := os.Hostname()
	c.sees(machine, "ada@acme.test")
	c.press("Allow")
	c.sees("go back to your terminal")
	contains(t, l.end(), "status 0", "as ada@acme.test, in acme", "act on that server", "hutch attach personal", "--local")
	info, err := os.Stat(u.abs(file))
	testkit.Check(t, err)
	equal(t, info.Mode().Perm(), 0o600)
	first := saved()
	contains(t, first.ok("GET", "/v1/orgs/acme/keys", ""), `"name":"`+machine+`"`, `"scopes":["read","run","manage"]`, `"expires"`)
	contains(t, c.u.operate("audit", "export"), "key.make", "ada@acme.test ("+machine+")")

	// Commands go there, unless something says otherwise.
	equal(t, u.must("exec", "personal", "echo", "there"), "there")
	contains(t, u.must("ls"), "personal")
	lacks(t, u.must("ls", "--local"), "personal")
	fails("exec missing true", "you are logged in to "+c.url)
	fails("delegate personal", "cannot be done on a server", "--local")
	fails("delegate --local personal", "the tasks are none")
	fails("task true", "no server is named")
	u.write("here", "this project")
	contains(t, u.inside("cat here; cat "+u.abs(file)+" 2>&1 || true", "--local"), "this project", "No such file")
	for _, variables := range [][]string{{"HUTCH_LOCAL=1"}, {"HUTCH_SERVER=" + c.url, "HUTCH_TOKEN=" + c.key}} {
		list := u.command(u.hutch, "ls")
		list.Env = append(list.Env, variables...)
		lacks(t, u.succeeded("ls", u.finish(list)), "personal")
	}
	list := u.command(u.hutch, "ls")
	list.Env = append(list.Env, "HUTCH_SERVER="+c.url)
	contains(t, u.finish(list).stderr, "there is no API key") // the login's key goes only where the login says
	own := u.hutchd()
	lacks(t, own.ok("GET", "/v1/sandboxes", ""), "personal")
	fails("login "+own.url, "has no identity provider")

	// Over ssh the code is pasted, and the new key ends the old.
	u.setenv("SSH_CONNECTION=made up")
	l = u.beginLogin()
	fmt.Fprintln(l.stdin, "WRONG")
	contains(t, l.end(), "status 1", "the code is wrong")
	first.ok("GET", "/v1/me", "")
	l = u.beginLogin()
	c.signIn(l.page, "ada")
	c.press("Allow")
	c.sees("Paste this")
	fmt.Fprintln(l.stdin, c.eval(`document.querySelector("pre").innerText`))
	contains(t, l.end(), "status 0")
	status, _ := first.request("GET", "/v1/me", "")
	equal(t, status, http.StatusUnauthorized)

	second, good := saved(), u.read(file)
	u.write(file, strings.Replace(good, `"expires":"2`, `"expires":"1`, 1))
	fails("ls", "has expired", "hutch login")
	u.write(file, strings.Replace(good, `"version":1`, `"version":2`, 1))
	fails("ls", "newer hutch")
	u.write(file, good)
	second.ok("GET", "/v1/me", "")
	u.must("logout")
	status, _ = second.request("GET", "/v1/me", "")
	equal(t, status, http.StatusUnauthorized)
	lacks(t, u.must("ls"), "personal")

	// A key that has ended holds no logout up. A server that is down does, unless it is forced.
	u.write(file, good)
	fails("ls", "credential", "hutch login")
	u.must("logout")
	u.write(file, good)
	c.end(syscall.SIGTERM)
	fails("logout", "still logged in")
	contains(t, u.call("logout", "--force").stderr, "could not be revoked", "logged out")
	contains(t, u.call("logout").stderr, "not logged in")
}
