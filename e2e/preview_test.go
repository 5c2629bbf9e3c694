//go:build linux

package e2e

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/preview"
	"github.com/hutch/hutch/internal/testkit"
)

// serveApp starts testdata/preview_app.py in a sandbox.
func (u *user) serveApp(name string) {
	u.t.Helper()
	u.awaitLog(name, u.must("exec", name, "-d", "--", "python3", "-c", testkit.Read(u.t, "testdata/preview_app.py")), "listening")
}

// previewLink returns a new link, and the address and the cookie that go with it.
func (d *daemon) previewLink(name, body string) (link, origin, cookie string) {
	d.u.t.Helper()
	var made struct{ URL string }
	testkit.Check(d.u.t, json.Unmarshal([]byte(d.ok("POST", "/v1/sandboxes/"+url.PathEscape(name)+"/previews", body)), &made))
	origin, cookie, _ = strings.Cut(made.URL, "/?")
	return made.URL, origin, cookie
}

// anyHost reaches d whatever host a URL has.
func (d *daemon) anyHost() *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(d.url, "http://"))
	}}
}

// browse sends only the headers that it is given, in pairs, and returns the whole response as text.
func (d *daemon) browse(method, address, body string, headers ...string) string {
	t := d.u.t
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	testkit.Check(t, err)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	transport := d.anyHost()
	defer transport.CloseIdleConnections()
	var text strings.Builder
	response, err := transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { return http.Header(header).Write(&text) },
	})))
	testkit.Check(t, err)
	testkit.Check(t, response.Write(&text))
	return text.String()
}

func TestAPreviewNeedsACredentialThatItsSandboxNeverSees(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	d := u.hutchd()
	const odd = "Chat <b>/1"
	for _, name := range []string{"box", odd} {
		u.must("create", name)
		u.serveApp(name)
	}
	link, box, cookie := d.previewLink("box", `{"port": 8000}`)
	_, other, otherCookie := d.previewLink(odd, `{"port": 8000}`)
	equal(t, box, strings.Replace(d.url, "127.0.0.1", "8000-box.localhost", 1))
	get := func(address string, headers ...string) string { return d.browse("GET", address, "", headers...) }

	seen := get(box+"/v1/sandboxes?a=1;b", "X-API-Key", d.key, "Authorization", "Bearer the-apps", "E2B-Traffic-Access-Token", "e2b_1")
	contains(t, seen, "200 OK", "GET /v1/sandboxes?a=1;b ", "Authorization: Bearer the-apps", "Host: 8000-box.localhost")
	seen += get(other, "Authorization", "Bearer "+d.key)
	contains(t, seen, "Host: 8000-x--")
	lacks(t, seen, "e2b_", "Content-Security-Policy")
	contains(t, get(box), "401 Unauthorized", "X-API-Key")
	contains(t, get(strings.Replace(box, "box", "none", 1)), "401 Unauthorized")
	contains(t, get(strings.Replace(box, "box", "none", 1), "X-API-Key", d.key), "404 Not Found")
	contains(t, get(strings.Replace(box, "8000", "73536", 1), "X-API-Key", d.key), "421 ")

	entered := get(box + "//away.test/?a=1&" + cookie)
	contains(t, entered, "303 ", "Location: "+box+"//away.test/?a=1\r", "Set-Cookie: "+cookie+"; Path=/", "HttpOnly")
	lacks(t, entered, "Domain")
	contains(t, get(link, "Sec-Fetch-Site", "cross-site"), "200 OK", "Refresh: 0; url="+box+"/\r", "Set-Cookie: "+cookie)
	seen = get(box, "Cookie", "hutch_preview=tossed; a=1; "+cookie+"; hutch_session=s; b=2") + d.browse("POST", link, "posted")
	contains(t, seen, "Cookie: a=1; b=2\n", "POST / ", "posted")
	lacks(t, seen, "hutch_")
	for _, address := range []string{other, strings.Replace(box, "8000", "8001", 1), d.url + "/v1/sandboxes"} {
		contains(t, get(address+"?"+cookie, "Cookie", cookie), "401 Unauthorized")
	}

	for _, from := range [][]string{{"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site"}, {"Origin", other}, {"Origin", "null"}} {
		contains(t, get(box, append(from, "Cookie", cookie, "Accept", "text/html")...), "401 Unauthorized", "Continue to")
	}
	contains(t, get(box, "Cookie", cookie, "Sec-Fetch-Site", "same-origin"), "200 OK")
	contains(t, get(box, "Cookie", cookie, "Origin", box), "200 OK")
	seen = get(box+"/cookies", "Cookie", cookie)
	contains(t, seen, "Set-Cookie: own=1; Path=/; Partitioned\r")
	lacks(t, seen, "hutch_", "early", "Clear-Site-Data")

	seen = get(strings.Replace(other, "8000", "9", 1), "X-API-Key", d.key, "Accept", "text/html")
	contains(t, seen, "502 ", "nothing listens on port 9", "Chat &lt;b&gt;/1", "hutch exec")
	lacks(t, seen, "<b>")
	contains(t, d.ok("GET", "/v1/openapi.json", ""), `"/v1/sandboxes/{name}/previews"`)
	for _, body := range []string{`{}`, `{"port": 0}`, `{"port": 65536}`, `{"port": 1, "lifetime": -1}`} {
		status, _ := d.request("POST", "/v1/sandboxes/box/previews", body)
		equal(t, status, http.StatusUnprocessableEntity)
	}

	_, _, brief := d.previewLink("box", `{"port": 8000, "lifetime": 5}`)
	contains(t, get(box, "Cookie", brief), "200 OK")
	testkit.Eventually(t, "the link has expired", func() bool { return strings.Contains(get(box, "Cookie", brief), "401 Unauthorized") })
	contains(t, get(other, "Cookie", otherCookie), "200 OK")
	d.ok("DELETE", "/v1/sandboxes/"+url.PathEscape(odd)+"/previews", "")
	contains(t, get(other, "Cookie", otherCookie), "401 Unauthorized")
	contains(t, get(box, "Cookie", cookie), "200 OK")
	u.outside("hutch rm box; hutch create box")
	contains(t, get(link, "Cookie", cookie), "401 Unauthorized")
	equal(t, u.outside("grep -rlF "+strings.TrimPrefix(cookie, "hutch_preview=")+" ~ "+d.log+" || true"), "")
}

func TestAPreviewStreamsAndKeepsItsSandboxAwakeOnlyWhileItIsOpen(t *testing.T) {
	t.Parallel()
	u, ctx := newOwner(t), t.Context()
	d := u.hutchd()
	for _, name := range []string{"socket", "visited"} {
		u.must("create", name, "--idle", "1s")
		u.serveApp(name)
		u.must("sleep", name)
	}
	client := &http.Client{Transport: d.anyHost()}
	_, origin, cookie := d.previewLink("socket", `{"port": 8000}`)
	socket, _, err := websocket.Dial(ctx, origin, &websocket.DialOptions{HTTPClient: client, HTTPHeader: http.Header{"Cookie": {cookie}, "Origin": {origin}}}) //nolint:bodyclose // the socket has it
	testkit.Check(t, err)

	link, origin, cookie := d.previewLink("visited", `{"port": 8000}`)
	body, send := io.Pipe()
	r, _ := http.NewRequestWithContext(ctx, "PUT", link, body)
	response, err := client.Do(r)
	testkit.Check(t, err)
	for lines, i := bufio.NewReader(response.Body), 0; i < 3; i++ {
		fmt.Fprintln(send, i)
		line, _ := lines.ReadString('\n')
		equal(t, line, fmt.Sprintln(i))
	}
	send.Close()
	response.Body.Close()
	large := strings.Repeat("x", 1<<20)
	equal(t, strings.HasSuffix(d.browse("POST", link, large), "\n"+large), true)
	// The client keeps this connection, and the application would keep its own.
	r, _ = http.NewRequestWithContext(ctx, "GET", origin, nil)
	r.Header.Set("Cookie", cookie)
	response, err = client.Do(r)
	testkit.Check(t, err)
	_, _ = io.Copy(io.Discard, response.Body)
	response.Body.Close()
	equal(t, response.StatusCode, http.StatusOK)

	u.awaitStates("socket:running visited:asleep")
	testkit.Check(t, socket.Write(ctx, websocket.MessageText, []byte("ping")))
	_, echoed, err := socket.Read(ctx)
	testkit.Check(t, err)
	equal(t, string(echoed), "ping")
	_ = socket.CloseNow()
	u.awaitStates("socket:asleep visited:asleep")
}

func TestVisitsKeepALeaseWithOneDatabaseWrite(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	d := u.startHutchd(testkit.Build(t, "cmd/hutchd", false))
	// Every write adds to SQLite's log.
	written := func() string { return u.outside("find ~ -name hutchd.db-wal -printf %s") }
	empty := written()
	d.ok("POST", "/v1/sandboxes", `{"name": "box", "lease": 4}`)
	_, origin, cookie := d.previewLink("box", `{"port": 8000}`)
	sizes := []string{written()}
	for began := time.Now(); time.Since(began) < 7*time.Second; time.Sleep(100 * time.Millisecond) {
		contains(t, d.browse("GET", origin, "", "Cookie", cookie), "nothing listens")
		sizes = append(sizes, written())
	}
	// Asking for the link is a use too, so the one write may have come before the first look.
	if sizes = slices.Compact(sizes); len(sizes) > 2 || sizes[0] == empty {
		t.Errorf("the log had the size %s, and then %s", empty, sizes)
	}
	u.awaitStates("")
}

func TestAPreviewAsksTheHubAboutTrafficTokensAndPauses(t *testing.T) {
	u := newOwner(t)
	state := u.root + "/state"
	u.setenv("HUTCH_HOME=" + state)
	lookalike := fmt.Sprintf("x--%.12x", sha256.Sum256([]byte("Box")))
	u.outside("for name in box other Box " + lookalike + "; do hutch create $name; done; hutch sleep box")
	h, err := hub.Open(hub.Settings{Options: hutch.Options{Program: u.hutch, StateDir: state}}, slog.New(slog.DiscardHandler))
	testkit.Check(t, err)
	defer h.Close()
	h.URL, h.PreviewDomain = &url.URL{Scheme: "http", Host: "hutch.test"}, "previews.test"
	preview.Mount(h)
	h, err = h.Desk(t.Context(), "")
	testkit.Check(t, err)
	get := func(address, token string) string {
		r, w := httptest.NewRequest("GET", address, nil), httptest.NewRecorder()
		r.Header.Set("E2B-Traffic-Access-Token", token)
		h.Front.ServeHTTP(w, r)
		return fmt.Sprint(w.Code, w.Header(), w.Body)
	}
	const box, refused = "https://80-box.previews.test/", "needs a credential"
	contains(t, get(box, "for box"), refused)
	h.PreviewToken = func(name string) (string, bool) { return "for " + name, name != "other" }
	h.PreviewAllowed = func(string) bool { return false }
	contains(t, get(box, "for box"), "502", "paused")
	equal(t, u.stats("box").State, "asleep")
	h.PreviewAllowed = nil
	contains(t, get(box, "for box"), "nothing listens")
	contains(t, get(box, "for other"), refused)
	contains(t, get("https://80-other.previews.test/", "for other"), refused)
	contains(t, get("https://80-"+lookalike+".previews.test/", "for "+lookalike), refused)
	contains(t, get("https://80-"+lookalike+".previews.test/", "for Box"), "nothing listens")

	_, err = preview.NewLink(h, "box", 80, time.Hour)
	contains(t, fmt.Sprint(err), "needs HTTPS")
	h.URL.Scheme = "https"
	link, err := preview.NewLink(h, "box", 80, time.Hour)
	testkit.Check(t, err)
	contains(t, get(link.URL, ""), "__Host-hutch_preview=", "Secure")
}

func TestAServerThatHangsDoesNotKeepItsSandboxAwake(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	d := u.hutchd()
	u.must("create", "hung", "--idle", "1s")
	u.awaitLog("hung", u.must("exec", "hung", "-d", "--", "python3", "-c",
		"import socket, time\ns = socket.create_server(('', 8000))\nprint('listening')\nc = s.accept()\nprint('accepted')\ntime.sleep(600)"), "listening")
	link, _, _ := d.previewLink("hung", `{"port": 8000}`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r, _ := http.NewRequestWithContext(ctx, "PUT", link, nil)
	ended := make(chan error, 1)
	go func() {
		_, err := d.anyHost().RoundTrip(r) //nolint:bodyclose // there is none
		ended <- err
	}()
	u.awaitLog("hung", "1", "accepted")
	cancel()
	equal(t, <-ended != nil, true)
	u.awaitStates("hung:asleep")
}
