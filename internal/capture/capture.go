// Package capture turns an empty network namespace into one where every
// outbound TCP connection arrives at a listener of the guest's.
//
// That is no protection: the namespace has no way out either way. CutOff and Listeners are part of one.
package capture

import (
	"context"
	"net"
	"net/netip"
	"syscall"
)

// Self is the sandbox's own address, and its name server's. An address besides
// 127.0.0.1 keeps getaddrinfo from deciding that there is no IPv4.
var Self = netip.AddrFrom4([4]byte{198, 18, 0, 1})

// Names is the range that names are given addresses from. RFC 2544 reserves
// it, so no real host is shadowed.
var Names = netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 19, 0, 0}), 16)

// LoopbackSelf and LoopbackNames take the place of Self and Names where the network cannot be configured.
// The guest must then listen at each name's address, on each port.
var (
	LoopbackSelf  = netip.AddrFrom4([4]byte{127, 18, 0, 1})
	LoopbackNames = netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 19, 0, 0}), 23)
)

// Sockets are what the guest serves.
type Sockets struct {
	// Outbound accepts each connection with its destination as the local address. It is nil for Loopback.
	Outbound   *net.TCPListener
	DNS        *net.UDPConn
	DNSOverTCP *net.TCPListener
	// Original, if set, finds the destination in place of the local address.
	Original func(*net.TCPConn) (netip.AddrPort, error)
}

// Listen opens a plain TCP listener, whose connections can be handed over.
func Listen(at netip.AddrPort) (*net.TCPListener, error) { return listen(at, nil) }

func listen(at netip.AddrPort, control func(_, _ string, raw syscall.RawConn) error) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: control}
	config.SetMultipathTCP(false)
	network := "tcp6"
	if at.Addr().Is4() {
		network = "tcp4"
	}
	listener, err := config.Listen(context.Background(), network, at.String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}
