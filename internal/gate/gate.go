// Package gate is a sandbox's only way to the network. It connects it to the
// hosts that its policy lists, and swaps stand-ins for real secrets on the way.
//
// It cannot stop an agent from uploading to a host that is allowed whole. Inside a tunnel it
// sees only the name in the TLS greeting.
package gate

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/trust"
)

// maxConnections bounds what one sandbox can make its keeper hold.
const maxConnections = 4096

// Config is what a gate needs beside its Rules. The last four fields default to the machine's own.
type Config struct {
	// Sandbox is the name that a refusal gives to `hutch allow`.
	Sandbox string
	// Capped, if set, reports whether an organisation's ceiling would refuse that command.
	Capped    func() bool
	Authority *trust.Authority
	// ExtraRoots, in PEM, are trusted upstream beside the machine's roots.
	ExtraRoots func() []byte
	// Record is given every decision, from many goroutines.
	Record func(Decision)

	// Getenv gives the settings of the company's proxy.
	Getenv       func(string) string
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
	// KindRequest is the verdict on an HTTP request that the gate has opened.
	KindRequest = "request"
	// KindSecret is the first use of a secret on a connection.
	KindSecret = "secret"
	// KindAsk is a connection or a request that has begun to wait for the user. Its Rule is the one that it wants.
	KindAsk = "ask"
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
	// The rest is for a request. Path has no query. Sent and Received count the bytes of the bodies.
	Method, Path   string
	Status         int
	Sent, Received int64
}

// Gate serves the connections of one sandbox.
type Gate struct {
	Config
	roots   func() *x509.CertPool
	proxies func() proxies
	rules   atomic.Pointer[followed]

	ctx    context.Context
	cancel context.CancelFunc
	// closing ends the wait for answers.
	closing chan struct{}
	// sending counts the connections whose client may still have bytes to deliver, and serving all.
	sending, serving sync.WaitGroup
	// insisting is held by the calls that Close must wait for.
	insisting sync.RWMutex

	mu          sync.Mutex
	connections map[*connection]struct{}
	lastUsed    time.Time
	questions   []*question
	// declined are the wanted rules that the user has said no to.
	declined map[string]bool
}

// New returns a gate that is ready to Take connections.
func New(rules Rules, config Config) *Gate {
	g := &Gate{Config: config, closing: make(chan struct{}), connections: map[*connection]struct{}{}, declined: map[string]bool{}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	g.Follow(rules)
	if g.Getenv == nil {
		g.Getenv = os.Getenv
	}
	g.proxies = sync.OnceValue(func() proxies { return readProxies(g.Getenv) })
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
		pool.AppendCertsFromPEM(g.ExtraRoots())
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
	c.ctx, c.cut = context.WithCancel(g.ctx)
	g.mu.Lock()
	full := len(g.connections) >= maxConnections
	if g.lastUsed = time.Now(); !full {
		g.connections[c] = struct{}{}
	}
	g.mu.Unlock()
	if full {
		c.refusal(KindConnect, "connection limit", "the sandbox has too many connections open", "")
		c.cut()
		relay.Abort(client)
		return
	}
	g.sending.Add(1)
	c.clientDone = sync.OnceFunc(g.sending.Done)
	g.serving.Go(func() {
		defer g.forget(c)
		defer c.own(client)()
		if badName != nil {
			c.turnAway(c.refusal(KindConnect, "host name", badName.Error(), ""))
			return
		}
		c.serve()
	})
}

func (g *Gate) forget(c *connection) {
	c.clientDone()
	c.cut()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.connections, c)
}

// UsedSince is also true while any connection is open.
func (g *Gate) UsedSince(then time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastUsed.After(then) || len(g.connections) > 0
}

// Close ends every connection, after up to grace for what clients have already
// sent to arrive. Take must not be called any more.
func (g *Gate) Close(grace time.Duration) {
	close(g.closing)
	if !g.UsedSince(time.Time{}) {
		g.cancel()
		return
	}
	await(&g.sending, grace)
	g.insisting.Lock()
	g.cancel()
	g.insisting.Unlock()
	// What was still being dialled, or answered, is recorded now.
	await(&g.serving, grace)
}

func await(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// own closes conn when the connection is cut, or when the result is called.
func (c *connection) own(conn net.Conn) func() {
	stop := context.AfterFunc(c.ctx, func() { conn.Close() })
	return func() {
		stop()
		conn.Close()
	}
}
