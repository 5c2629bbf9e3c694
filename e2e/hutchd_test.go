//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hutch/hutch/internal/testkit"
)

// daemon is a hutchd of a user's, which ends with the test.
type daemon struct {
	u *user
	// url, link and key are what it printed.
	url, link, key string
	process        *exec.Cmd
	// log is the path of its standard error.
	log string
}

// hutchd listens on a free port, unless flags name one. The user's sandboxes are stopped when the test ends.
func (u *user) hutchd(flags ...string) *daemon {
	t := u.t
	t.Helper()
	if os.Getenv(databaseVariable) == "postgres" && u.variable("HUTCHD_DATABASE") == "" {
		u.setenv("HUTCHD_DATABASE=" + testkit.Postgres(t))
	}
	return u.startHutchd(testkit.Build(t, "cmd/hutchd", false), flags...)
}

// databaseVariable set to postgres has every test of the server run on that.
const databaseVariable = "HUTCH_TEST_DATABASE"

func (u *user) variable(name string) (value string) {
	for _, entry := range u.env {
		if rest, is := strings.CutPrefix(entry, name+"="); is {
			value = rest
		}
	}
	return value
}

func (u *user) startHutchd(program string, flags ...string) *daemon {
	t := u.t
	t.Helper()
	d := &daemon{u: u, log: u.root + "/hutchd.log"}
	d.process = u.command(program, append([]string{"--listen", "127.0.0.1:0"}, flags...)...)
	log, err := os.OpenFile(d.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testkit.Check(t, err)
	defer log.Close()
	d.process.Stderr = log
	stdout, err := d.process.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, d.process.Start())
	local := *u
	local.env = slices.Clone(u.env)
	t.Cleanup(func() {
		d.end(syscall.SIGTERM)
		local.call("stop", "--all")
		sockets, _ := filepath.Glob(cmp.Or(local.variable("HUTCH_HOME"), local.home+"/.local/state/hutch") + "/hutch-members/*/sandboxes/*/keeper.sock")
		for _, socket := range sockets {
			state, _, _ := strings.Cut(socket, "/sandboxes/")
			local.setenv("HUTCH_HOME=" + state)
			local.call("stop", "--all")
		}
	})
	lines := bufio.NewReader(stdout)
	for _, field := range []*string{&d.url, &d.link, &d.key} {
		line, err := lines.ReadString('\n')
		if err != nil {
			t.Fatalf("hutchd did not start: %s", testkit.Read(t, d.log))
		}
		*field = strings.TrimSpace(line[strings.LastIndexByte(line, ' '):])
	}
	return d
}

func (d *daemon) end(signal syscall.Signal) {
	_ = d.process.Process.Signal(signal)
	_ = d.process.Wait()
}

// request sends JSON with the API key. headers come in pairs, and may replace the key or the Host.
func (d *daemon) request(method, path, body string, headers ...string) (status int, reply string) {
	t := d.u.t
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, d.url+path, strings.NewReader(body))
	testkit.Check(t, err)
	for pair := range slices.Chunk(append([]string{"Authorization", "Bearer " + d.key, "Content-Type", "application/json"}, headers...), 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(r)
	testkit.Check(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	testkit.Check(t, err)
	return response.StatusCode, string(data)
}

// ok requires a request to succeed.
func (d *daemon) ok(method, path, body string, headers ...string) string {
	d.u.t.Helper()
	status, reply := d.request(method, path, body, headers...)
	if status >= 300 {
		d.u.t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	return reply
}

// gives requires a status, and a reply that has each of parts. It goes on if they are not so.
func (d *daemon) gives(want int, method, path, body string, parts ...string) {
	d.u.t.Helper()
	status, reply := d.request(method, path, body)
	if status != want {
		d.u.t.Errorf("%s %s %s: got %d %.300s, want %d", method, path, body, status, reply, want)
	}
	contains(d.u.t, reply, parts...)
}

// operate runs one of hutchd's own commands, which must succeed.
func (u *user) operate(args ...string) string {
	u.t.Helper()
	return strings.TrimSpace(u.succeeded("hutchd "+args[0], u.finish(u.command(testkit.Build(u.t, "cmd/hutchd", false), args...))))
}

// as returns the server with a new key of a member's, which has all scopes unless some are named.
func (d *daemon) as(email string, scopes ...string) *daemon {
	d.u.t.Helper()
	member := *d
	member.key = d.u.operate("key", "--member", email, "--scope", cmp.Or(strings.Join(scopes, ","), "run,manage"))
	return &member
}
