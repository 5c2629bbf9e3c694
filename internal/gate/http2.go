package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
)

// relayHTTP2 serves a client that agreed on HTTP/2 with the upstream.
func (c *connection) relayHTTP2(client, verified *tls.Conn) {
	first := make(chan net.Conn, 1)
	first <- verified
	transport := &http.Transport{
		ForceAttemptHTTP2: true, DisableCompression: true, MaxResponseHeaderBytes: maxHead, MaxConnsPerHost: 1,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			select {
			case conn := <-first:
				return conn, nil
			default: // the upstream has retired the first
			}
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			conn, err := c.gate.Dial(ctx, c.addr)
			if err != nil {
				return nil, err
			}
			server, err := c.verify(ctx, conn, []string{"h2"})
			if err != nil {
				conn.Close()
				return nil, err
			}
			return server, nil
		},
	}
	defer transport.CloseIdleConnections()
	serveHTTP2(client, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refused := c.forward(w, r, transport); refused != nil {
			refused.ServeHTTP(w, r)
		}
	}))
}

func (c *connection) forward(w http.ResponseWriter, in *http.Request, transport http.RoundTripper) *answer {
	out, refused := c.outbound(in)
	if refused != nil {
		return refused
	}
	reply, err := transport.RoundTrip(out)
	if err != nil {
		// As a reset from the upstream itself would, this lets the client decide whether to retry.
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()

	content := io.Reader(reply.Body)
	if in.Method != http.MethodHead && reply.ContentLength != 0 {
		decode, withheld := c.decoder(strings.Join(reply.Header.Values("Content-Encoding"), ","))
		if withheld != nil {
			return withheld
		}
		if decode != nil {
			if content, err = decode(content); err != nil {
				panic(http.ErrAbortHandler)
			}
			reply.Header.Del("Content-Encoding")
			reply.Header.Del("Content-Length")
		}
	}
	scrub := c.secrets.scrubber()
	w.Header()["Date"], w.Header()["Content-Type"] = nil, nil // or net/http adds its own
	copyHeader(w.Header(), reply.Header, "", scrub)
	w.WriteHeader(reply.StatusCode)
	client := flusher{w}
	// gRPC tells an error by a reply that ends with its headers, so those must not go early.
	if reply.ContentLength != 0 {
		_, _ = client.Write(nil)
	}
	if err := scrub.copy(client, content); err != nil {
		panic(http.ErrAbortHandler)
	}
	copyHeader(w.Header(), reply.Trailer, http.TrailerPrefix, scrub)
	return nil
}

// outbound is the client's request with its secrets swapped in.
func (c *connection) outbound(in *http.Request) (*http.Request, *answer) {
	if refused := c.checkHosts(append([]string{in.Host}, in.Header.Values("Host")...)...); refused != nil {
		return nil, refused
	}
	out := in.WithContext(in.Context())
	out.RequestURI, out.Header = "", in.Header.Clone()
	out.URL = &url.URL{
		Scheme: "https", Host: c.to.String(),
		Path: in.URL.Path, RawPath: in.URL.RawPath, RawQuery: in.URL.RawQuery, ForceQuery: in.URL.ForceQuery,
	}
	// Opaque goes out letter for letter, but // would make it a whole URL.
	if path, _, _ := strings.Cut(in.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		out.URL.Opaque = path
	}
	if in.ContentLength == 0 {
		out.Body = nil
	}
	for name, values := range out.Header {
		for i, value := range values {
			var refused *answer
			if values[i], refused = c.secrets.swap(name, value, true); refused != nil {
				return nil, refused
			}
		}
	}
	out.Header.Set("Accept-Encoding", "identity")
	if _, sent := out.Header["User-Agent"]; !sent {
		out.Header.Set("User-Agent", "") // or net/http sends its own
	}
	return out, nil
}

func copyHeader(to, from http.Header, prefix string, scrub *scrubber) {
	for name, values := range from {
		name = prefix + string(scrub.bytes([]byte(name)))
		for _, value := range values {
			to[name] = append(to[name], string(scrub.bytes([]byte(value))))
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
