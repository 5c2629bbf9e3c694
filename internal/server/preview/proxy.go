package preview

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/hutch/hutch/internal/hint"
)

const (
	// These bound the requests at once, so that visitors cannot take the room of the API, or all that of other sandboxes or members.
	maxOpenEach, maxOpenOfMember, maxOpen = 256, 512, 1024
	maxResponseHeaders                    = 256 << 10
	// A body over smallBody is passed on as it comes, even while the answer does.
	smallBody = 64 << 10
)

var errNoSandbox = hint.Because(hint.NotFound, errors.New("no sandbox has this address"), "it may have been removed; `hutch ls` lists them")

func (p *previews) serve(w http.ResponseWriter, r *http.Request) {
	// Again, so that the credential and the sandbox are those of one moment.
	switch v := p.admit(r); {
	case v.caller == "":
		p.refuse(w, r, http.StatusUnauthorized, nil)
	case v.name == "":
		p.refuse(w, r, http.StatusNotFound, errNoSandbox)
	case v.cookie != nil && r.Method == http.MethodGet && r.Header.Get("Upgrade") == "":
		p.enter(w, r, v.cookie)
	case p.PreviewAllowed != nil && !p.PreviewAllowed(v.name):
		p.refuse(w, r, http.StatusBadGateway, hint.Wrap(errors.New("the sandbox is paused"), "resume it, with Sandbox.connect"))
	default:
		p.reach(w, r, v.target)
	}
}

// A crowd counts the requests that are being served.
type crowd struct {
	mu    sync.Mutex
	open  map[place]int
	total int
}

// A place is a sandbox, whose name another member may use too.
type place struct{ member, sandbox string }

// count changes the number of a sandbox's requests, and reports whether it is then within the limits.
func (c *crowd) count(at place, change int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += change
	if c.open[at] += change; c.open[at] == 0 {
		delete(c.open, at)
	}
	ofMember := 0
	for other, open := range c.open {
		if at.member != "" && other.member == at.member {
			ofMember += open
		}
	}
	return c.open[at] <= maxOpenEach && ofMember <= maxOpenOfMember && c.total <= maxOpen
}

// reach gives each request a connection of its own, since one that waited in a pool would keep the sandbox awake.
func (p *previews) reach(w http.ResponseWriter, r *http.Request, t target) {
	at := place{p.Member, t.name}
	defer p.crowd.count(at, -1)
	if !p.crowd.count(at, 1) {
		w.Header().Set("Retry-After", "1")
		p.refuse(w, r, http.StatusTooManyRequests, hint.Wrap(errors.New("too many requests to previews are open"), "close some, and try again"))
		return
	}
	ctx, done := p.UntilClosing(r.Context())
	defer done()
	defer p.Hold(t.name)()
	conn, err := p.Client.Dial(ctx, t.name, t.port)
	switch {
	case hint.Is(err, hint.NoFile):
		p.refuse(w, r, http.StatusBadGateway, hint.Wrap(fmt.Errorf("nothing listens on port %d of %q", t.port, t.name),
			"if its server is starting, try again in a moment; it must listen on 127.0.0.1, ::1 or every address",
			fmt.Sprintf("`hutch exec %s -d --restart COMMAND` starts one that comes back after a stop, and `hutch logs %[1]s` shows what it printed", hint.ShellWord(t.name))))
	case err != nil:
		// The cause may name the host's files and other sandboxes, which a visitor is not to know.
		p.Log.Warn("preview failed", "sandbox", t.name, "error", err)
		p.refuse(w, r, http.StatusServiceUnavailable, hint.Wrap(errors.New("the sandbox did not wake"), "try again; the server's log says why"))
	default:
		defer conn.Close()
		if p.targetOf(r) != t { // another took its name while it woke
			p.refuse(w, r, http.StatusNotFound, errNoSandbox)
			return
		}
		p.forward(w, r.WithContext(ctx), t, conn)
	}
}

func (p *previews) forward(w http.ResponseWriter, r *http.Request, t target, conn net.Conn) {
	out := outgoing{ResponseWriter: w, last: r.ContentLength < 0 || r.ContentLength > smallBody}
	if out.last {
		_ = http.NewResponseController(w).EnableFullDuplex()
		r.Body = io.NopCloser(http.MaxBytesReader(w, r.Body, maxBody))
	} else if r.ContentLength > 0 {
		// Or the server would discard the rest of it, once the answer began.
		body, _ := io.ReadAll(r.Body) // the transport refuses a short one
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	proxy := httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug),
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxResponseHeaders,
		},
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", "sandbox" // the Host header stays
			_, request.Out.URL.RawQuery = cutLink(r.URL.RawQuery)
			p.stripCredentials(request.Out.Header)
			request.SetXForwarded()
			request.Out.Header.Set("X-Forwarded-Proto", p.URL.Scheme)
		},
		ModifyResponse: func(response *http.Response) error {
			confine(response.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
				p.refuse(w, r, http.StatusRequestEntityTooLarge, errors.New("the body is over 1 GiB"))
				return
			}
			p.refuse(w, r, http.StatusBadGateway, hint.Wrap(fmt.Errorf("port %d of %q gave no answer in HTTP: %.200s", t.port, t.name, err.Error()),
				"it must speak HTTP/1.1, without TLS; `hutch logs "+hint.ShellWord(t.name)+"` shows what it printed"))
		},
	}
	proxy.ServeHTTP(out, r)
	// By now the map holds the trailers.
	w.Header().Del("Set-Cookie")
	delete(w.Header(), http.TrailerPrefix+"Set-Cookie")
}

// outgoing drops interim responses, whose headers ModifyResponse never sees.
type outgoing struct {
	http.ResponseWriter
	// last closes the connection afterwards, since some of the request's body may be unread.
	last bool
}

func (w outgoing) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w outgoing) WriteHeader(status int) {
	if status < http.StatusOK {
		return
	}
	if w.last {
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}
