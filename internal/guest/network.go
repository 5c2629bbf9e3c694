package guest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

// network hands each caught connection to the keeper, under the name it was made for.
type network struct {
	link  *uplink
	names *nameTable
	// original is that of capture.Sockets.
	original func(*net.TCPConn) (netip.AddrPort, error)

	mu        sync.Mutex
	listeners []catcher
	accepting sync.WaitGroup

	pairing sync.Mutex
	addrs   []netip.Addr
	ports   []uint16
}

// catcher is a listener, and what becomes of its connections.
type catcher struct {
	*net.TCPListener
	take func(*net.TCPConn) error
}

func (c catcher) takeNext() error {
	conn, err := c.AcceptTCP()
	if err != nil {
		return err
	}
	return c.take(conn)
}

func serveNetwork(end *uplink, sockets *capture.Sockets) *network {
	n := &network{link: end, names: newNameTable(capture.Names), original: sockets.Original}
	if sockets.Outbound != nil {
		n.catch(sockets.Outbound, n.handOver)
	} else {
		n.names = newNameTable(capture.LoopbackNames)
		n.names.given = func(addr netip.Addr) { n.catchEach([]netip.Addr{addr}, nil) }
	}
	go n.names.serveUDP(sockets.DNS)
	go n.names.serveTCP(sockets.DNSOverTCP)
	return n
}

// catchPorts matters only where connections are caught port by port.
func (n *network) catchPorts(ports []uint16) { n.catchEach(nil, ports) }

// catchEach listens at every address so far, on every port so far. One that a process has taken stays the process's.
func (n *network) catchEach(addrs []netip.Addr, ports []uint16) {
	n.pairing.Lock()
	defer n.pairing.Unlock()
	ports = slices.DeleteFunc(ports, func(port uint16) bool { return slices.Contains(n.ports, port) })
	listen := func(addrs []netip.Addr, ports []uint16) {
		for _, addr := range addrs {
			for _, port := range ports {
				if listener, err := capture.Listen(netip.AddrPortFrom(addr, port)); err == nil {
					n.catch(listener, n.handOver)
				}
			}
		}
	}
	listen(n.addrs, ports)
	n.addrs, n.ports = append(n.addrs, addrs...), append(n.ports, ports...)
	listen(addrs, n.ports)
}

// catchLocal sends one port of localhost to the gate.
func (n *network) catchLocal(port uint16) error {
	if n == nil {
		return errors.New("this backend cannot route a port")
	}
	listener, err := capture.Listen(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port))
	if err != nil {
		return fmt.Errorf("route localhost:%d: %w", port, err)
	}
	// Not by the listener's own port, which a backend may have moved.
	handOver := func(conn *net.TCPConn) error {
		return n.link.HandOver(link.Destination{Host: conn.LocalAddr().(*net.TCPAddr).IP.String(), Port: port}, conn)
	}
	n.catch(listener, handOver)
	// The kernel may have no IPv6.
	if listener, err := capture.Listen(netip.AddrPortFrom(netip.IPv6Loopback(), port)); err == nil {
		n.catch(listener, handOver)
	}
	return nil
}

func (n *network) catch(socket *net.TCPListener, take func(*net.TCPConn) error) {
	listener := catcher{socket, take}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners = append(n.listeners, listener)
	n.accepting.Go(func() {
		for {
			err := listener.takeNext()
			if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			}
		}
	})
}

func (n *network) handOver(conn *net.TCPConn) (err error) {
	to := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	if n.original != nil {
		if to, err = n.original(conn); err != nil {
			return errors.Join(err, conn.Close())
		}
	}
	return n.link.HandOver(link.Destination{Host: n.names.nameOf(to.Addr().Unmap()), Port: to.Port()}, conn)
}

// drain hands over the connections that processes made just before they ended,
// so that each is still judged and what it sent still arrives.
func (n *network) drain() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, listener := range n.listeners {
		_ = listener.SetDeadline(time.Unix(1, 0))
	}
	n.accepting.Wait()
	for _, listener := range n.listeners {
		_ = listener.SetDeadline(time.Time{})
		listener.takePending()
	}
}

// dial serves one connection to a published port.
func dial(channel *link.Channel, frame link.Frame) error {
	var port uint16
	if err := frame.Decode(&port); err != nil {
		return err
	}
	dialer := net.Dialer{Timeout: 10 * time.Second}
	conn, err := dialer.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		if conn, _ = dialer.Dial("tcp", fmt.Sprint("[::1]:", port)); conn == nil {
			return err
		}
	}
	if err := channel.Reply(nil); err != nil {
		conn.Close()
		return err
	}
	relay.Join(conn.(*net.TCPConn), channel.Conn())
	return nil
}
