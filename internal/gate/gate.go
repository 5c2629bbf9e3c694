// Package gate is a sandbox's only way to the network. It connects it to the
// hosts that its policy lists, and swaps stand-ins for real secrets on the way.
//
// It cannot stop an agent from uploading to an allowed host. Inside a tunnel it
// sees only the name in the TLS greeting.
package gate

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/trust"
)

// maxConnections bounds what one sandbox can make its keeper hold.
const maxConnections = 4096

// Config is what a gate needs. The last three fields default to the machine's own.
type Config struct {
	Network   *policy.Network
	Secrets   []secret.Secret
	Authority *trust.Authority
	// ExtraRoots, in PEM, are trusted upstream beside the machine's roots.
	ExtraRoots []byte
	// Record is given every decision, from many goroutines.
	Record func(Decision)
	// Withdrawn, if set, reports whether one of Secrets may no longer go to a host, even on a connection that is open.
	Withdrawn func(name string, to policy.Endpoint) bool

	Resolve      func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, addr netip.AddrPort) (relay.Conn, error)
	OwnAddresses func() ([]netip.Addr, error)
}

// The kinds of Decision.
const (
	// KindConnect is the verdict on a connection.
	KindConnect = "connect"
	// KindTLS is a refusal at the TLS handshake of an allowed connection.
	KindTLS = "tls"
	// KindRequest is a refusal of an HTTP request on an allowed connection.
	KindRequest = "request"
	// KindSecret is the first use of a secret on a connection.
	KindSecret = "secret"
)

// Decision is one thing that the gate allowed or refused. It never holds a secret's value.
type Decision struct {
	Kind    string
	To      policy.Endpoint
	Allowed bool
	Rule    string
	// Reason says why it was refused, or why it failed though it was allowed.
	Reason string
	// Remedy is the flag that would allow it, if one would.
	Remedy string
}

// Gate serves the connections of one sandbox.
type Gate struct {
	Config
	roots func() *x509.CertPool

	ctx     context.Context
	cancel  context.CancelFunc
	slots   chan struct{}
	sending sync.WaitGroup // connections whose client may still have bytes to deliver
}

// New returns a gate that is ready to Take connections.
func New(config Config) *Gate {
	g := &Gate{Config: config, slots: make(chan struct{}, maxConnections)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if g.Resolve == nil {
		g.Resolve = resolve
	}
	if g.Dial == nil {
		g.Dial = dial
	}
	if g.OwnAddresses == nil {
		g.OwnAddresses = ownAddresses
	}
	// Parsing the machine's roots takes longer than starting a sandbox.
	g.roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(g.ExtraRoots)
		return pool
	})
	return g
}

// Take serves, in the background, a connection that was made to host and port.
func (g *Gate) Take(host string, port uint16, client relay.Conn) {
	c := &connection{gate: g, client: newPeeker(client), to: policy.Endpoint{Port: port}}
	var badName error
	if c.to.Host, badName = policy.ParseHost(host); badName != nil {
		c.to.Host = "invalid"
	}
	select {
	case g.slots <- struct{}{}:
	default:
		c.refusal(KindConnect, "connection limit", "the sandbox has too many connections open", "")
		relay.Abort(client)
		return
	}
	g.sending.Add(1)
	c.clientDone = sync.OnceFunc(g.sending.Done)
	go func() {
		defer func() { <-g.slots }()
		defer c.clientDone()
		defer c.own(client)()
		if badName != nil {
			c.turnAway(c.refusal(KindConnect, "host name", badName.Error(), ""))
			return
		}
		c.serve()
	}()
}

// Open counts the connections that it is serving.
func (g *Gate) Open() int { return len(g.slots) }

// Close ends every connection, after up to grace for what clients have already
// sent to arrive. Take must not be called any more.
func (g *Gate) Close(grace time.Duration) {
	delivered := make(chan struct{})
	go func() {
		g.sending.Wait()
		close(delivered)
	}()
	select {
	case <-delivered:
	case <-time.After(grace):
	}
	g.cancel()
	// Connections that were still being dialled record that now.
	select {
	case <-delivered:
	case <-time.After(grace):
	}
}

// own closes conn when the gate closes, or when the result is called.
func (c *connection) own(conn net.Conn) func() {
	stop := context.AfterFunc(c.gate.ctx, func() { conn.Close() })
	return func() {
		stop()
		conn.Close()
	}
}
