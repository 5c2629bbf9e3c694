package keeper

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/trust"
)

// gates gives each connection to the gate of the policy that holds when it is made.
type gates struct {
	authority *trust.Authority
	record    func(gate.Decision)
	secrets   atomic.Pointer[[]secret.Secret]

	mu sync.Mutex
	// all ends with the current one. The others still have connections.
	all      []*gate.Gate
	lastUsed time.Time
}

// follow makes p's policy the current one. cut also ends the connections that earlier ones allowed.
func (g *gates) follow(p *plan, cut bool) {
	next := gate.New(gate.Config{
		Network: p.network.judge(), Secrets: p.network.secrets, Authority: g.authority, ExtraRoots: p.extraRoots, Record: g.record,
		Withdrawn: g.withdrawn,
	})
	g.secrets.Store(&p.network.secrets)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.all = append(slices.DeleteFunc(g.all, func(old *gate.Gate) bool {
		if !cut && old.Open() > 0 {
			return false
		}
		old.Close(0)
		return true
	}), next)
}

func (g *gates) withdrawn(name string, to policy.Endpoint) bool {
	return !slices.ContainsFunc(*g.secrets.Load(), func(s secret.Secret) bool { return s.Name == name && s.BoundTo(to) })
}

func (g *gates) take(to link.Destination, conn relay.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastUsed = time.Now()
	g.all[len(g.all)-1].Take(to.Host, to.Port, conn)
}

// usedSince is also true while any connection is open.
func (g *gates) usedSince(then time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastUsed.After(then) || slices.ContainsFunc(g.all, func(one *gate.Gate) bool { return one.Open() > 0 })
}

func (g *gates) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, one := range g.all {
		one.Close(deliveryGrace)
	}
}
