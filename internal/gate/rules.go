package gate

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
)

// Rules are what a gate enforces. They can change while it runs.
type Rules struct {
	Network *policy.Network
	Secrets []secret.Secret
	Headers []secret.Headers
	// Inspect opens every HTTPS connection, so that each request is on record.
	Inspect   bool
	Mediators []Mediator
	// Services answer in the place of a host. Network must allow their endpoints too.
	Services map[policy.Endpoint]Service
	// Relays do too.
	Relays map[policy.Endpoint]Relay
}

// Service serves one connection from inside, until it or ctx ends.
type Service func(ctx context.Context, client relay.Conn, record func(Decision))

type followed struct {
	Rules
	// replaced is closed when others hold.
	replaced chan struct{}
}

// Follow makes rules hold from the next request on, and cuts the connections that they could not be held to.
func (g *Gate) Follow(rules Rules) {
	if old := g.rules.Swap(&followed{rules, make(chan struct{})}); old != nil {
		close(old.replaced)
	}
	g.mu.Lock()
	open := slices.Collect(maps.Keys(g.connections))
	g.mu.Unlock()
	for _, c := range open {
		c.commit(func() {})
	}
}

// commitments are what a connection has done that later rules may forbid.
type commitments struct {
	// dialled is zero until it has been allowed. addr is what that resolved to, unless a proxy resolves it.
	dialled policy.Endpoint
	addr    netip.AddrPort
	// tunnelled means that its requests are out of sight, and relayed that they go to one of Relays.
	tunnelled, relayed bool
	underWay           []*admitted
	// used names the Rules' secrets that have been sent.
	used []string
}

// commit makes a change to the commitments, and then reports whether the connection may go on.
func (c *connection) commit(change func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change(); c.dialled.Port != 0 && !c.fits(c.gate.rules.Load()) {
		c.cut()
	}
	return c.ctx.Err() == nil
}

func (c *connection) fits(rules *followed) bool {
	verdict := rules.Network.Judge(c.to)
	if c.addr.IsValid() && verdict.Allowed {
		verdict = rules.Network.Vet(verdict, c.addr.Addr(), nil)
	}
	switch {
	case !verdict.Allowed, verdict.Dial != c.dialled, c.tunnelled && (verdict.PerRequest || secret.HeadersFor(rules.Headers, c.to) != nil):
		return false
	case c.relayed != (rules.Relays[c.to] != nil):
		return false
	case verdict.PerRequest && slices.ContainsFunc(c.underWay, func(a *admitted) bool { return !rules.Network.JudgeRequest(c.to, a.Request).Allowed }):
		return false
	}
	return !slices.ContainsFunc(c.used, func(name string) bool {
		return !slices.ContainsFunc(rules.Secrets, func(s secret.Secret) bool { return s.Name == name && s.BoundTo(c.to) })
	})
}

// mustOpen reports whether the rules need to see this connection's requests.
func (c *connection) mustOpen() bool {
	rules := c.gate.rules.Load()
	return rules.Network.Judge(c.to).PerRequest || secret.HeadersFor(rules.Headers, c.to) != nil ||
		slices.ContainsFunc(rules.Secrets, func(s secret.Secret) bool { return s.BoundTo(c.to) }) ||
		slices.ContainsFunc(rules.Mediators, func(m Mediator) bool { return m.serves(c.to) })
}
