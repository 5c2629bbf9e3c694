package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
)

const handshakeTimeout = 30 * time.Second

// connection is one connection from inside. It has one upstream connection of
// its own, which speaks the same protocol, so nothing is pooled or translated.
type connection struct {
	gate   *Gate
	to     policy.Endpoint
	client *peeker
	// clientDone says that all the client sent has been passed on.
	clientDone func()

	// ctx ends when the connection is cut.
	ctx context.Context
	cut context.CancelFunc

	proxy      *proxy   // nil for a direct connection
	batch      *batched // nil unless TLS is opened
	serverName string   // what the upstream's certificate must name

	mu sync.Mutex
	commitments
	// concealed is what must not come back, and recorded names the secrets whose use is on record.
	concealed secret.Patterns
	recorded  []string
}

func (c *connection) serve() {
	verdict := c.decide(Decision{}, func(n *policy.Network) policy.Verdict { return n.Judge(c.to) })
	if !verdict.Allowed {
		c.turnAway(c.refusal(KindConnect, verdict.Rule, verdict.Reason, verdict.Remedy))
		return
	}
	if service := c.gate.rules.Load().Services[c.to]; service != nil {
		c.record(Decision{Kind: KindConnect, Allowed: true, Rule: verdict.Rule})
		c.commit(func() { c.dialled = verdict.Dial })
		service(c.ctx, c.client, c.record)
		return
	}
	if dial := c.gate.rules.Load().Relays[c.to]; dial != nil {
		c.serveRelayed(verdict, dial)
		return
	}
	conn, failure := c.connect(verdict)
	if failure != nil {
		c.turnAway(failure)
		return
	}
	defer c.own(conn)()
	upstream := newPeeker(conn)

	if !speaksFirst(c.client, upstream) {
		// A side that has only hung up has broken no rule.
		if upstream.buffer.Buffered() > 0 || !c.needsHTTP() {
			c.tunnel(upstream)
		}
		return
	}
	_ = c.client.SetReadDeadline(time.Now().Add(handshakeTimeout))
	spoken := sniff(c.client, c.to.Port)
	_ = c.client.SetReadDeadline(time.Time{})
	switch spoken {
	case protocolTLS:
		c.serveTLS(upstream)
	case protocolHTTP:
		c.relayHTTP1(c.client, upstream, false)
	default:
		c.tunnel(upstream)
	}
}

func (c *connection) needsHTTP() bool {
	return c.forwarded() || c.gate.rules.Load().Network.Judge(c.to).PerRequest
}

// tunnel copies bytes unseen.
func (c *connection) tunnel(upstream *peeker) {
	if c.needsHTTP() {
		c.refusal(KindRequest, "request rules", "only HTTP may be spoken there", "")
		relay.Abort(c.client.Conn)
		return
	}
	if !c.commit(func() { c.tunnelled = true }) {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		upstream.forwardTo(c.client.Conn)
	}()
	c.client.forwardTo(upstream.Conn)
	c.clientDone()
	<-done
}

func (c *connection) serveTLS(upstream *peeker) {
	hello, err := readHello(c.client)
	if err != nil {
		c.refusal(KindTLS, "server name", "its TLS greeting cannot be read", "")
		return
	}
	// On a shared address the server name picks the site, so it must be the one that was judged.
	if hello.ServerName != "" && !c.names(hello.ServerName) {
		c.turnAway(c.refusal(KindTLS, "server name", fmt.Sprintf("its TLS greeting asks for %.253q instead", hello.ServerName), ""))
		return
	}
	offered := slices.DeleteFunc(slices.Clone(hello.SupportedProtos), func(p string) bool { return p != "h2" && p != "http/1.1" })
	inspected := c.gate.rules.Load().Inspect && (len(offered) > 0 || c.to.Port == 443)
	if c.forwarded() || !inspected && !c.mustOpen() {
		c.tunnel(upstream)
		return
	}

	c.serverName = string(c.to.Host)
	if c.to.Host == policy.Localhost && hello.ServerName == "" {
		c.serverName = "127.0.0.1" // the client dialled the address, not the name
	}
	c.batch = &batched{Conn: upstream, client: corked{Conn: c.client}}
	server, err := c.verify(c.ctx, c.batch, offered)
	if err != nil {
		remedy := ""
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			remedy = "--ca FILE, with the root that signed its certificate"
		}
		failure := c.refusal(KindTLS, "upstream certificate", "the host could not be verified: "+err.Error(), remedy)
		failure.status = statusBadGateway
		c.turnAway(failure)
		return
	}
	chosen := server.ConnectionState().NegotiatedProtocol
	client := c.open(&c.batch.client, chosen)
	if client == nil {
		return
	}
	if chosen == "h2" {
		c.relayHTTP2(client, server)
		return
	}
	c.relayHTTP1(newPeeker(client), newPeeker(server), true)
}

// verify opens TLS to the real host. No secret is sent unless this succeeds.
func (c *connection) verify(ctx context.Context, upstream relay.Conn, protocols []string) (*tls.Conn, error) {
	server := tls.Client(upstream, &tls.Config{ServerName: c.serverName, RootCAs: c.gate.roots(), NextProtos: protocols})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return server, server.HandshakeContext(ctx)
}

// open ends the client's TLS, or else records why it could not and returns nil.
func (c *connection) open(over relay.Conn, protocol string) *tls.Conn {
	client, err := c.impersonate(over, c.to.Host, protocol)
	if err != nil {
		c.record(Decision{Kind: KindTLS, Allowed: true, Rule: "opened", Reason: "the client did not accept the gate's certificate: " + err.Error()})
		return nil
	}
	return client
}

// impersonate answers the client's TLS greeting as host.
func (c *connection) impersonate(over relay.Conn, host policy.Host, protocol string) (*tls.Conn, error) {
	leaf, err := c.gate.Authority.Leaf(host)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{*leaf}, SessionTicketsDisabled: true}
	if protocol != "" {
		config.NextProtos = []string{protocol}
	}
	client := tls.Server(over, config)
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	return client, client.HandshakeContext(ctx)
}

// names reports whether a server name or a Host header means this connection's host.
func (c *connection) names(authority string) bool {
	named, err := policy.ParseEndpoint(authority)
	return err == nil && named.Host == c.to.Host
}
