package gate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// Mediator takes over those allowed requests that need more than a rule: a push, or a login.
type Mediator struct {
	// Hosts are opened for it.
	Hosts  []policy.Pattern
	Claims func(policy.Endpoint, policy.Request) bool
	// Mediate returns the reply. An error becomes a 502 that says it.
	Mediate func(*Call) (*http.Response, error)
	// Secrets, if set, are asked for at each request, and swapped like those of the Rules.
	Secrets func() []secret.Secret
}

func (m Mediator) serves(to policy.Endpoint) bool {
	return slices.ContainsFunc(m.Hosts, func(p policy.Pattern) bool { return p.Matches(to) })
}

// Call is one request in a Mediator's hands.
type Call struct {
	// Request is ready to Send.
	Request *http.Request
	To      policy.Endpoint
	Judged  policy.Request

	conn      *connection
	transport http.RoundTripper
	encrypted bool
}

// Send makes a request of the connection's host, whatever host its URL names. The reply is not compressed.
func (c *Call) Send(request *http.Request) (*http.Response, error) {
	request.URL.Scheme, request.URL.Host, request.Host = c.Request.URL.Scheme, c.To.String(), c.Request.Host
	request.Header.Set("Accept-Encoding", "identity")
	reply, err := c.transport.RoundTrip(request)
	if err == nil {
		if withheld := c.conn.decode(reply); withheld != nil {
			return withheld.response(), nil
		}
	}
	return reply, err
}

// SendBody is Send for the Request with another body.
func (c *Call) SendBody(body io.Reader, length int64) (*http.Response, error) {
	request := c.Request.Clone(c.Request.Context())
	request.Body, request.ContentLength, request.TransferEncoding = io.NopCloser(body), length, nil
	return c.Send(request)
}

// Entrust must be called before a value goes to the host. It is then taken out of this connection's replies.
func (c *Call) Entrust(name, value string) error {
	if !c.encrypted && !c.conn.addr.Addr().IsLoopback() {
		return fmt.Errorf("%s would cross the network without TLS; use https", name)
	}
	bound, err := secret.New("", name, value, nil)
	if err == nil {
		c.conn.conceal(bound)
	}
	return err
}

// Insist has the call go on for up to limit, even if the client leaves or the sandbox ends, until the result is called.
func (c *Call) Insist(limit time.Duration) (done func()) {
	c.conn.gate.insisting.RLock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Request.Context()), limit)
	c.Request = c.Request.WithContext(ctx)
	return func() {
		cancel()
		c.conn.gate.insisting.RUnlock()
	}
}

// Record logs a decision about the connection's host.
func (c *Call) Record(d Decision) { c.conn.record(d) }

// Refuse records a refusal of the request, and returns the 403 that says why.
func (c *Call) Refuse(rule, reason, remedy string) *http.Response {
	return c.conn.refuse(Decision{Kind: KindRequest, Method: c.Judged.Method, Path: c.Judged.Path, Rule: rule, Reason: reason, Remedy: remedy}).response()
}

// Reply makes one.
func Reply(status int, contentType string, body []byte) *http.Response {
	return WithBody(&http.Response{StatusCode: status, Header: http.Header{"Content-Type": {contentType}}}, body)
}

// WithBody replaces a reply's.
func WithBody(reply *http.Response, body []byte) *http.Response {
	reply.Header.Del("Content-Length")
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return reply
}

// ReadAll reads and closes a body, which may be nil, of at most limit bytes.
func ReadAll(body io.ReadCloser, limit int64) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("a body is over %s", policy.FormatSize(limit))
	}
	return data, err
}

func (a *admitted) mediate(request *http.Request, transport http.RoundTripper, encrypted bool) *http.Response {
	reply, err := a.mediator.Mediate(&Call{request, a.conn.to, a.Request, a.conn, transport, encrypted})
	if err != nil {
		return (&answer{statusBadGateway, fmt.Sprintf("hutch could not pass the request on: %v\n", err), err}).response()
	}
	return reply
}

// mediate serves a claimed request over a connection of its own, and reports whether another can follow.
func (r *http1Relay) mediate(a *admitted, h *head, target string, length int64) bool {
	r.mediating.Lock()
	defer r.mediating.Unlock()
	request := (&http.Request{Method: a.Method, Header: http.Header{}, Host: cmp.Or(h.list("Host"), r.to.String())}).WithContext(r.ctx)
	request.URL = &url.URL{Scheme: map[bool]string{false: "http", true: "https"}[r.encrypted], Opaque: a.Path}
	_, request.URL.RawQuery, _ = strings.Cut(target, "?")
	for _, f := range h.fields {
		request.Header.Add(f.name, f.value)
	}
	for _, hop := range hopHeaders {
		request.Header.Del(hop)
	}
	if h.list("Expect") == "100-continue" {
		_, _ = io.WriteString(r.client, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	// The transport may still be reading when the reply has ended.
	content := &guarded{from: strings.NewReader("")}
	if length != unstated && length != 0 {
		content.from = counter{newBody(r.client.buffer, length), &a.sent}
		request.Body, request.ContentLength = io.NopCloser(content), length
	}
	transport := r.transport(nil, "http/1.1")
	defer transport.CloseIdleConnections()
	reply := a.mediate(request, transport, r.encrypted)
	defer reply.Body.Close()
	defer a.finish(reply.StatusCode)

	scrub := r.scrubber()
	out := &head{line: fmt.Sprintf("HTTP/1.1 %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))}
	for name, values := range reply.Header {
		for _, value := range values {
			if !slices.Contains(hopHeaders, name) {
				out.fields = append(out.fields, field{name, value})
			}
		}
	}
	hasBody := a.Method != http.MethodHead && reply.StatusCode != http.StatusNoContent && reply.StatusCode != http.StatusNotModified
	asChunks, again := hasBody && strings.HasSuffix(h.line, "/1.1"), strings.HasSuffix(h.line, "/1.1") && h.list("Connection") != "close"
	if asChunks {
		out.set("Transfer-Encoding", "chunked")
	}
	_, err := r.client.Write(scrub.Bytes(out.bytes()))
	if err == nil && hasBody {
		err = sendBody(r.client, counter{reply.Body, &a.received}, &body{}, asChunks, scrub)
	}
	_, rest := io.CopyN(io.Discard, content, maxDiscard)
	return again && err == nil && errors.Is(rest, io.EOF)
}

// hopHeaders describe one connection, not the message.
var hopHeaders = []string{"Host", "Connection", "Keep-Alive", "Upgrade", "Expect", "Transfer-Encoding", "Content-Length", "Trailer"}

// guarded lets two goroutines read, and stays at its first error.
type guarded struct {
	mu   sync.Mutex
	from io.Reader
	err  error
}

func (g *guarded) Read(into []byte) (n int, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		n, g.err = g.from.Read(into)
	}
	return n, g.err
}
