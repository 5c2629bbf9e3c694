package capture

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Translate is for a namespace where Install has failed for want of nft_tproxy, which microsandbox's kernel lacks.
// It tracks connections, in a table that the whole kernel shares, so it suits only a virtual machine.
func Translate() (*Sockets, error) {
	chain := nftables.Chain{Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest}
	if err := sendTCP(chain, &expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegProtoMin: 2}); err != nil {
		return nil, fmt.Errorf("catch connections (needs the kernel's nf_tables and nft_nat): %w", err)
	}
	outbound, err := Listen(netip.AddrPortFrom(Self, catchPort))
	if err != nil {
		return nil, err
	}
	sockets, err := withNameServer(outbound, Self)
	if err == nil {
		sockets.Original = originalDestination
	}
	return sockets, err
}

func originalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The answer is a sockaddr_in, for which package unix has no call. This one has room for it.
	var answer *unix.IPv6Mreq
	controlErr := raw.Control(func(fd uintptr) { answer, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err = cmp.Or(controlErr, err); err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(answer.Multiaddr[4:8])), binary.BigEndian.Uint16(answer.Multiaddr[2:4])), nil
}
