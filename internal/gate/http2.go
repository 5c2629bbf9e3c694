package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/secret"
)

// relayHTTP2 serves a client that agreed on HTTP/2 with the upstream.
func (c *connection) relayHTTP2(client, verified *tls.Conn) {
	transport := c.transport(verified, "h2")
	defer transport.CloseIdleConnections()
	var handling sync.RWMutex
	serveHTTP2(client, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handling.RLock()
		defer handling.RUnlock()
		if refused := c.forward(w, r, transport); refused != nil {
			refused.ServeHTTP(w, r)
		}
	}))
	// The last requests have yet to be recorded.
	handling.Lock()
	defer handling.Unlock()
	c.clientDone()
}

// transport reaches the connection's host again, after it has used verified, which may be nil.
func (c *connection) transport(verified *tls.Conn, protocol string) *http.Transport {
	first := make(chan net.Conn, 1)
	if verified != nil {
		first <- verified
	}
	return &http.Transport{
		ForceAttemptHTTP2: protocol == "h2", DisableCompression: true, MaxResponseHeaderBytes: maxHead, MaxConnsPerHost: 1,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return c.redial(ctx) },
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			select {
			case conn := <-first:
				return conn, nil
			default: // the upstream has retired the first
			}
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			conn, err := c.redial(ctx)
			if err != nil {
				return nil, err
			}
			server, err := c.verify(ctx, conn, []string{protocol})
			if err != nil {
				conn.Close()
				return nil, err
			}
			return server, nil
		},
	}
}

func (c *connection) forward(w http.ResponseWriter, in *http.Request, transport http.RoundTripper) *answer {
	a, out, refused := c.outbound(in)
	if refused != nil {
		return refused
	}
	status := 0
	defer func() { a.finish(status) }()
	var reply *http.Response
	var err error
	if a.mediator != nil {
		reply = a.mediate(out, transport, true)
	} else if reply, err = transport.RoundTrip(out); err != nil {
		// As a reset from the upstream itself would, this lets the client decide whether to retry.
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()
	scrub := c.scrubber()
	if status = reply.StatusCode; scrub != nil {
		if withheld := c.decode(reply); withheld != nil {
			return withheld
		}
	}
	w.Header()["Date"], w.Header()["Content-Type"] = nil, nil // or net/http adds its own
	copyHeader(w.Header(), reply.Header, "", scrub)
	w.WriteHeader(reply.StatusCode)
	client := flusher{w}
	// gRPC tells an error by a reply that ends with its headers, so those must not go early.
	if reply.ContentLength != 0 {
		_, _ = client.Write(nil)
	}
	if err := scrub.Copy(client, counter{reply.Body, &a.received}); err != nil {
		panic(http.ErrAbortHandler)
	}
	copyHeader(w.Header(), reply.Trailer, http.TrailerPrefix, scrub)
	return nil
}

// decode undoes a reply's compression, or else closes it.
func (c *connection) decode(reply *http.Response) *answer {
	if reply.ContentLength == 0 || reply.Request != nil && reply.Request.Method == http.MethodHead {
		return nil
	}
	decode, withheld := c.decoder(strings.Join(reply.Header.Values("Content-Encoding"), ","))
	if decode != nil {
		content, err := decode(reply.Body)
		if err == nil {
			reply.Body, reply.ContentLength = readCloser{content, reply.Body}, -1
			reply.Header.Del("Content-Encoding")
			reply.Header.Del("Content-Length")
			return nil
		}
		withheld = &answer{statusBadGateway, "hutch could not decode the reply: " + err.Error() + "\n", err}
	}
	if withheld != nil {
		reply.Body.Close()
	}
	return withheld
}

// outbound judges the client's request, and returns it with its secrets swapped in.
func (c *connection) outbound(in *http.Request) (*admitted, *http.Request, *answer) {
	if refused := c.checkHosts(append([]string{in.Host}, in.Header.Values("Host")...)...); refused != nil {
		return nil, nil, refused
	}
	a, refused := c.admit(in.Method, in.RequestURI, in.Header.Values("Content-Type"), in.ContentLength != 0, true)
	if refused != nil {
		return nil, nil, refused
	}
	out := in.WithContext(in.Context())
	out.RequestURI, out.Header = "", in.Header.Clone()
	out.URL = &url.URL{
		Scheme: "https", Host: c.to.String(),
		Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery,
	}
	// Opaque goes out letter for letter, but // would make it a whole URL.
	if path, _, _ := strings.Cut(a.target(in.RequestURI), "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		out.URL.Opaque = path
	}
	if out.Body = (readCloser{counter{in.Body, &a.sent}, in.Body}); in.ContentLength == 0 {
		out.Body = nil
	}
	for name, values := range out.Header {
		for i, value := range values {
			if values[i], refused = a.swap(name, value, true); refused != nil {
				a.drop()
				return nil, nil, refused
			}
		}
	}
	a.addHeaders(out.Header.Set, true)
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return a.ruled && overrides(name) })
	if c.scrubber() != nil {
		out.Header.Set("Accept-Encoding", "identity")
	}
	if _, sent := out.Header["User-Agent"]; !sent {
		out.Header.Set("User-Agent", "") // or net/http sends its own
	}
	return a, out, nil
}

func copyHeader(to, from http.Header, prefix string, scrub *secret.Scrubber) {
	for name, values := range from {
		name = prefix + string(scrub.Bytes([]byte(name)))
		for _, value := range values {
			to[name] = append(to[name], string(scrub.Bytes([]byte(value))))
		}
	}
}

type flusher struct{ http.ResponseWriter }

func (f flusher) Write(data []byte) (n int, err error) {
	if len(data) > 0 {
		n, err = f.ResponseWriter.Write(data)
	}
	return n, errors.Join(err, http.NewResponseController(f.ResponseWriter).Flush())
}

// serveHTTP2 serves one connection until it ends.
func serveHTTP2(client *tls.Conn, handler http.Handler) {
	listener := &oneConn{conn: make(chan net.Conn, 1), addr: client.LocalAddr()}
	listener.conn <- client
	server := &http.Server{
		Handler: handler, MaxHeaderBytes: maxHead, ErrorLog: log.New(io.Discard, "", 0), DisableGeneralOptionsHandler: true,
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				listener.Close()
			}
		},
	}
	_ = server.Serve(listener)
}

// oneConn is a listener for a connection that is already there.
type oneConn struct {
	conn    chan net.Conn
	addr    net.Addr
	closing sync.Once
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn, open := <-l.conn; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error {
	l.closing.Do(func() { close(l.conn) })
	return nil
}

func (l *oneConn) Addr() net.Addr { return l.addr }
