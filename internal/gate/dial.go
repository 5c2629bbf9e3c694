package gate

import (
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

// connect judges the name, resolves it once, vets the addresses and dials one.
func (c *connection) connect() (relay.Conn, *answer) {
	verdict := c.gate.Network.Judge(c.to)
	if !verdict.Allowed {
		return nil, c.refusal(KindConnect, verdict.Rule, verdict.Reason, verdict.Remedy)
	}
	ctx, cancel := context.WithTimeout(c.gate.ctx, connectTimeout)
	defer cancel()
	addrs, err := c.lookUp(ctx, verdict.Dial.Host)
	if err != nil {
		return nil, c.unreachable(verdict, err)
	}
	own, err := c.gate.OwnAddresses()
	if err != nil {
		return nil, c.unreachable(verdict, err)
	}
	var refused policy.Verdict
	addrs = slices.DeleteFunc(addrs, func(addr netip.Addr) bool {
		refused = c.gate.Network.Vet(verdict, addr, own)
		return !refused.Allowed
	})
	if len(addrs) == 0 {
		return nil, c.refusal(KindConnect, refused.Rule, refused.Reason, refused.Remedy)
	}
	for i, addr := range addrs {
		limit := attemptTimeout
		if i == len(addrs)-1 {
			limit = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		// Dial the vetted address: resolving the name again would let its owner swap in a private one.
		c.addr = netip.AddrPortFrom(addr, verdict.Dial.Port)
		conn, dialErr := c.gate.Dial(attempt, c.addr)
		cancel()
		if dialErr == nil {
			c.gate.Record(Decision{Kind: KindConnect, To: c.to, Allowed: true, Rule: verdict.Rule})
			return conn, nil
		}
		if err == nil {
			err = dialErr
		}
	}
	return nil, c.unreachable(verdict, err)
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
