package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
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

	addr       netip.AddrPort // vetted
	serverName string         // what the upstream's certificate must name
	secrets    *secrets       // nil if none is bound to this host
}

func (c *connection) serve() {
	conn, failure := c.connect()
	if failure != nil {
		c.turnAway(failure)
		return
	}
	defer c.own(conn)()
	upstream := newPeeker(conn)
	c.secrets = secretsFor(c)

	if !speaksFirst(c.client, upstream) {
		c.tunnel(upstream)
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

// tunnel copies bytes unseen.
func (c *connection) tunnel(upstream *peeker) {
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
	if c.secrets == nil {
		c.tunnel(upstream)
		return
	}

	c.serverName = string(c.to.Host)
	if c.to.Host == policy.Localhost && hello.ServerName == "" {
		c.serverName = "127.0.0.1" // the client dialled the address, not the name
	}
	offered := slices.DeleteFunc(slices.Clone(hello.SupportedProtos), func(p string) bool { return p != "h2" && p != "http/1.1" })
	server, err := c.verify(c.gate.ctx, upstream, offered)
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
	client, err := c.impersonate(c.to.Host, chosen)
	if err != nil {
		c.gate.Record(Decision{Kind: KindTLS, To: c.to, Allowed: true, Rule: "secret",
			Reason: "the client did not accept the gate's certificate: " + err.Error()})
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

// impersonate answers the client's TLS greeting as host.
func (c *connection) impersonate(host policy.Host, protocol string) (*tls.Conn, error) {
	leaf, err := c.gate.Authority.Leaf(host)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{*leaf}, SessionTicketsDisabled: true}
	if protocol != "" {
		config.NextProtos = []string{protocol}
	}
	client := tls.Server(c.client, config)
	ctx, cancel := context.WithTimeout(c.gate.ctx, handshakeTimeout)
	defer cancel()
	return client, client.HandshakeContext(ctx)
}

// names reports whether a server name or a Host header means this connection's host.
func (c *connection) names(authority string) bool {
	named, err := policy.ParseEndpoint(authority)
	return err == nil && named.Host == c.to.Host
}
