package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// catchPort is privileged and unassigned, so no server inside wants it.
const (
	catchPort     = 4
	loopbackIndex = 1
)

// Install configures the current network namespace. It needs CAP_NET_ADMIN and
// CAP_NET_BIND_SERVICE there.
func Install() (*Sockets, error) {
	if err := routeAllToLoopback(); err != nil {
		return nil, fmt.Errorf("set up the loopback device: %w", err)
	}
	if err := divertTCP(); err != nil {
		return nil, fmt.Errorf("catch connections (needs the kernel's nf_tables and nft_tproxy): %w", err)
	}
	outbound, err := listen(netip.AddrPortFrom(Self, catchPort), makeTransparent)
	if err != nil {
		return nil, err
	}
	return withNameServer(outbound, Self)
}

// Loopback needs no privilege but to listen on port 53.
func Loopback() (*Sockets, error) { return withNameServer(nil, LoopbackSelf) }

// FromFiles takes Outbound, DNSOverTCP and DNS, in that order, and leaves them open.
func FromFiles(files [3]*os.File) (*Sockets, error) {
	outbound, outboundErr := net.FileListener(files[0])
	dnsOverTCP, tcpErr := net.FileListener(files[1])
	dns, dnsErr := net.FilePacketConn(files[2])
	if err := errors.Join(outboundErr, tcpErr, dnsErr); err != nil {
		return nil, err
	}
	return &Sockets{Outbound: outbound.(*net.TCPListener), DNS: dns.(*net.UDPConn), DNSOverTCP: dnsOverTCP.(*net.TCPListener)}, nil
}

// Conns lists them for FromFiles.
func (s *Sockets) Conns() []syscall.Conn { return []syscall.Conn{s.Outbound, s.DNSOverTCP, s.DNS} }

func withNameServer(outbound *net.TCPListener, at netip.Addr) (*Sockets, error) {
	nameServer := netip.AddrPortFrom(at, 53)
	dnsOverTCP, err := Listen(nameServer)
	if err != nil {
		return nil, err
	}
	dns, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(nameServer))
	return &Sockets{Outbound: outbound, DNS: dns, DNSOverTCP: dnsOverTCP}, err
}

func makeTransparent(_, _ string, raw syscall.RawConn) error {
	var optErr error
	err := raw.Control(func(fd uintptr) { optErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
	return errors.Join(err, optErr)
}

// routeAllToLoopback does: ip link set lo up; ip address add SELF dev lo;
// ip route add local default dev lo src SELF.
func routeAllToLoopback() error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	self, index := Self.AsSlice(), binary.NativeEndian.AppendUint32(nil, loopbackIndex)
	for _, request := range []struct {
		kind       netlink.HeaderType
		flags      netlink.HeaderFlags
		header     any
		attributes []netlink.Attribute
	}{
		{unix.RTM_NEWLINK, 0, unix.IfInfomsg{Index: loopbackIndex, Flags: unix.IFF_UP, Change: unix.IFF_UP}, nil},
		{unix.RTM_NEWADDR, netlink.Create, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: loopbackIndex},
			[]netlink.Attribute{{Type: unix.IFA_LOCAL, Data: self}}},
		{unix.RTM_NEWROUTE, netlink.Create,
			unix.RtMsg{Family: unix.AF_INET, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL},
			[]netlink.Attribute{{Type: unix.RTA_OIF, Data: index}, {Type: unix.RTA_PREFSRC, Data: self}}},
	} {
		header, err := binary.Append(nil, binary.NativeEndian, request.header)
		if err != nil {
			return err
		}
		attributes, err := netlink.MarshalAttributes(request.attributes)
		if err != nil {
			return err
		}
		if _, err := conn.Execute(netlink.Message{
			Header: netlink.Header{Type: request.kind, Flags: netlink.Request | netlink.Acknowledge | request.flags},
			Data:   append(header, attributes...),
		}); err != nil {
			return err
		}
	}
	return nil
}

// divertTCP uses tproxy. Unlike a redirect it needs no connection tracking, whose table the host shares.
func divertTCP() error {
	chain := nftables.Chain{Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle}
	return sendTCP(chain, &expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2})
}

// sendTCP adds one rule: tcp, not for 127/8 or SELF, to SELF:catchPort. how finds those two in the registers 1 and 2.
func sendTCP(chain nftables.Chain, how expr.Any) error {
	const destinationOffset = 16
	conn := &nftables.Conn{}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "hutch"})
	chain.Table, chain.Name = table, "catch"
	conn.AddRule(&nftables.Rule{Table: table, Chain: conn.AddChain(&chain), Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: 4},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{127}},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: Self.AsSlice()},
		&expr.Immediate{Register: 1, Data: Self.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, catchPort)},
		how,
	}})
	return conn.Flush()
}
