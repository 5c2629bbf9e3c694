//go:build linux

package e2e

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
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
	d := &daemon{u: u, log: u.root + "/hutchd.log"}
	d.process = u.command(testkit.Build(t, "cmd/hutchd", false), append([]string{"--listen", "127.0.0.1:0"}, flags...)...)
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
