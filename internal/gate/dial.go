package gate

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

const (
	connectTimeout = 30 * time.Second
	attemptTimeout = 5 * time.Second // for each address but the last
)

// connect resolves an allowed name once, vets the addresses and dials one.
func (c *connection) connect(verdict policy.Verdict) (relay.Conn, *answer) {
	ctx, cancel := context.WithTimeout(c.ctx, connectTimeout)
	defer cancel()
	var err error
	// A route names its own way.
	if verdict.Dial == c.to {
		if c.proxy, err = c.gate.proxies().forEndpoint(c.to); err != nil {
			return nil, c.unreachable(verdict, err)
		}
	}
	if c.proxy != nil {
		return c.connectByProxy(ctx, verdict)
	}
	addrs, err := c.lookUp(ctx, verdict.Dial.Host)
	if err != nil {
		return nil, c.unreachable(verdict, err)
	}
	addrs, refused := c.vet(verdict, addrs)
	if refused != nil {
		return nil, refused
	}
	// Dial the vetted address: resolving the name again would let its owner swap in a private one.
	conn, addr, err := c.dialAny(ctx, addrs, verdict.Dial.Port)
	return c.connected(verdict, conn, addr, err)
}

func (c *connection) connected(verdict policy.Verdict, conn relay.Conn, addr netip.AddrPort, err error) (relay.Conn, *answer) {
	if err != nil {
		return nil, c.unreachable(verdict, err)
	}
	c.record(Decision{Kind: KindConnect, Allowed: true, Rule: verdict.Rule})
	c.commit(func() { c.dialled, c.addr = verdict.Dial, addr })
	return conn, nil
}

// vet returns those of addrs that may be dialled, or a refusal if none may.
func (c *connection) vet(verdict policy.Verdict, addrs []netip.Addr) ([]netip.Addr, *answer) {
	var own []netip.Addr
	if !verdict.AnyAddress {
		var err error
		if own, err = c.gate.OwnAddresses(); err != nil {
			return nil, c.unreachable(verdict, err)
		}
	}
	var refused policy.Verdict
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		refused = c.gate.rules.Load().Network.Vet(verdict, addr, own)
		return !refused.Allowed
	})
	if len(addrs) == 0 {
		return nil, c.refusal(KindConnect, refused.Rule, refused.Reason, refused.Remedy)
	}
	return addrs, nil
}

func (c *connection) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (conn relay.Conn, at netip.AddrPort, firstErr error) {
	for i, addr := range addrs {
		limit := attemptTimeout
		if i == len(addrs)-1 {
			limit = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		at = netip.AddrPortFrom(addr, port)
		conn, err := c.gate.Dial(attempt, at)
		if cancel(); err == nil {
			return conn, at, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, at, firstErr
}

// lookUp returns at least one address, IPv4 first: a broken IPv6 route is the commoner fault.
func (c *connection) lookUp(ctx context.Context, host policy.Host) ([]netip.Addr, error) {
	if addr, isAddr := host.Addr(); isAddr {
		return []netip.Addr{addr}, nil
	}
	if host == policy.Localhost {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	found, err := c.gate.Resolve(ctx, string(host))
	if lookup := (*net.DNSError)(nil); errors.As(err, &lookup) {
		return nil, errors.New("look it up: " + lookup.Err) // without the host's name server
	}
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errors.New("it has no address")
	}
	addrs := make([]netip.Addr, len(found))
	for i, addr := range found {
		addrs[i] = addr.Unmap()
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs, nil
}

func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func dial(ctx context.Context, addr netip.AddrPort) (relay.Conn, error) {
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, addr)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func ownAddresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, item := range found {
		if network, isIP := item.(*net.IPNet); isIP {
			addr, _ := netip.AddrFromSlice(network.IP)
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs, err
}
