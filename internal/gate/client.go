package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// Client makes this process's own HTTPS requests, under a gate's rules, to hosts that someone less trusted has named.
// It keeps connections, so those rules must not change.
type Client struct {
	gate      *Gate
	transport *http.Transport
}

// NewClient needs no Authority in config, and no Record: a refusal is its caller's error.
func NewClient(network *policy.Network, config Config) *Client {
	config.Record = func(Decision) {}
	c := &Client{gate: New(Rules{Network: network}, config)}
	c.transport = &http.Transport{
		DialTLSContext: c.dial, ForceAttemptHTTP2: true, DisableCompression: true, MaxResponseHeaderBytes: maxHead,
		MaxIdleConns: 256, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		// One dead connection would otherwise hold up everybody's requests.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
	return c
}

func (c *Client) dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := policy.ParseEndpoint(address)
	if err != nil {
		return nil, err
	}
	out := &connection{gate: c.gate, to: to, serverName: string(to.Host)}
	out.ctx, out.cut = context.WithCancel(ctx)
	defer out.cut()
	// Send has refused what this would.
	conn, failure := out.connect(c.gate.rules.Load().Network.Judge(to))
	if failure != nil {
		return nil, failure.cause
	}
	server, err := out.verify(ctx, conn, []string{"h2", "http/1.1"})
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("it could not be verified: %w", err)
	}
	return server, nil
}

// Send follows no redirect. key is the secret that the request has. The reply is not compressed, and has the stand-in in its place.
func (c *Client) Send(request *http.Request, key secret.Secret) (*http.Response, error) {
	to, hostErr := policy.ParseEndpoint(request.URL.Host)
	judged, pathErr := policy.ParseRequest(request.Method, request.URL.RequestURI())
	if err := cmp.Or(hostErr, pathErr); err != nil {
		return nil, err
	}
	if to.Port = cmp.Or(to.Port, 443); request.URL.Scheme != "https" || to.Port == 80 {
		return nil, errors.New("the secret would cross the network without TLS")
	}
	judged.ContentType, judged.HasBody = request.Header.Get("Content-Type"), request.ContentLength != 0
	if verdict := c.gate.rules.Load().Network.JudgeRequest(to, judged); !verdict.Allowed {
		return nil, Decision{Rule: verdict.Rule, Reason: verdict.Reason}.asError()
	}
	for name := range request.Header {
		if overrides(name) {
			delete(request.Header, name)
		}
	}
	request.Header.Set("Accept-Encoding", "identity")
	in := &connection{gate: c.gate, to: to, concealed: secret.Patterns{}.With(key)}
	reply, err := c.transport.RoundTrip(request)
	if err != nil {
		// It may quote what the host sent.
		return nil, errors.New(in.concealed.Text(err.Error()))
	}
	if withheld := in.decode(reply); withheld != nil {
		return nil, withheld.cause
	}
	header, scrub := http.Header{}, in.scrubber()
	copyHeader(header, reply.Header, "", scrub)
	for _, hop := range hopHeaders {
		header.Del(hop)
	}
	return &http.Response{StatusCode: reply.StatusCode, Header: header, Body: &scrubbed{ReadCloser: reply.Body, scrub: scrub}}, nil
}

type scrubbed struct {
	io.ReadCloser
	scrub *secret.Scrubber
	// ready is handed out before err.
	ready []byte
	err   error
}

func (s *scrubbed) Read(into []byte) (n int, err error) {
	for len(s.ready) == 0 && s.err == nil && len(into) > 0 {
		n, s.err = s.ReadCloser.Read(into)
		s.ready = append(s.ready, s.scrub.Next(into[:n], errors.Is(s.err, io.EOF))...)
	}
	if len(s.ready) == 0 {
		return 0, s.err
	}
	n = copy(into, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}
