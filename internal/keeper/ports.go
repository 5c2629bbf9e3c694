package keeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

// maxVisitors bounds the connections to one published port.
const maxVisitors = 1024

// door is a port of the host's that leads inside.
type door struct {
	listeners []*net.TCPListener
	inside    atomic.Uint32
}

// openDoor takes IPv6's loopback too, if it can, since localhost may mean either.
func openDoor(port uint16) (*door, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
	if err != nil {
		return nil, err
	}
	d := &door{listeners: []*net.TCPListener{listener}}
	if listener, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: int(d.port())}); err == nil {
		d.listeners = append(d.listeners, listener)
	}
	return d, nil
}

func (d *door) port() uint16 { return d.listeners[0].Addr().(*net.TCPAddr).AddrPort().Port() }

func (d *door) close() {
	for _, listener := range d.listeners {
		listener.Close()
	}
}

// doorKey lets a fixed port of the host be led elsewhere without closing.
func doorKey(port policy.Port) policy.Port {
	if port.Host != 0 {
		port.Inside = 0
	}
	return port
}

// mayMove is true of a run's port that only a file names: the project's lasting sandbox, or another run, may well have it.
func (p *plan) mayMove(port policy.Port) bool {
	return !p.lasting && !slices.ContainsFunc(p.asked.Publish, func(text string) bool {
		asked, _ := policy.ParsePort(text)
		return asked == port
	})
}

// publish listens on these ports of the host's loopback, and no others, or else changes nothing. It names the ones that it chose.
func (l *life) publish(ports []policy.Port) (notices []string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := map[policy.Port]*door{}
	closeAllBut := func(doors, kept map[policy.Port]*door) {
		for key, d := range doors {
			if kept[key] == nil {
				d.close()
			}
		}
	}
	if l.plan.traits != nil {
		// Its servers are on the host's loopback already.
		ports = slices.DeleteFunc(slices.Clone(ports), func(port policy.Port) bool { return port.Host == port.Inside })
	}
	for _, port := range ports {
		d := l.ports[doorKey(port)]
		if d == nil || next[doorKey(port)] != nil {
			if passing := l.passing[port.Inside]; passing != nil {
				passing.close()
				delete(l.passing, port.Inside)
			}
			if d, err = openDoor(port.Host); err != nil && l.plan.mayMove(port) {
				if d, err = openDoor(0); err == nil {
					notices = append(notices, fmt.Sprintf("the host's port %d cannot be used, so port %d is published at 127.0.0.1:%d", port.Host, port.Inside, d.port()))
				}
			}
			if err != nil {
				closeAllBut(next, l.ports)
				return nil, hint.Wrap(fmt.Errorf("publish on the host's port %d: %w", port.Host, errors.Unwrap(err)),
					fmt.Sprintf("choose another, or any that is free with -p 0:%d", port.Inside))
			}
		}
		next[doorKey(port)] = d
	}
	for _, port := range ports {
		d := next[doorKey(port)]
		if d.inside.Swap(uint32(port.Inside)) != 0 {
			continue
		}
		if port.Host == 0 {
			notices = append(notices, fmt.Sprintf("port %d is published at 127.0.0.1:%d", port.Inside, d.port()))
		}
		l.serveDoor(d)
	}
	closeAllBut(l.ports, next)
	l.ports = next
	return notices, nil
}

func (l *life) serveDoor(d *door) {
	for _, listener := range d.listeners {
		go l.servePort(d, listener)
	}
}

func (l *life) servePort(d *door, listener *net.TCPListener) {
	for visitors := make(chan struct{}, maxVisitors); ; {
		visitors <- struct{}{}
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			if err != nil {
				time.Sleep(time.Second) // out of descriptors, for now
			} else if l.visit(conn, uint16(d.inside.Load())) != nil {
				relay.Abort(conn)
			}
			<-visitors
		}()
	}
}

func (l *life) visit(conn *net.TCPConn, inside uint16) error {
	read, admitted := l.screenVisitor(conn, inside)
	if !admitted {
		return errors.New("it is not the login's callback")
	}
	done, err := l.use()
	if err != nil {
		return err
	}
	defer done()
	server, err := l.link.Dial(inside)
	if err == nil {
		defer context.AfterFunc(l.running, func() { conn.Close() })()
		_, _ = server.Write(read) // Join meets the same failure
		relay.Join(conn, server)
	}
	return err
}

// published needs l.mu.
func (l *life) published() (ports []policy.Port) {
	for _, port := range l.current.ports {
		if d := l.ports[doorKey(port)]; d != nil {
			ports = append(ports, policy.Port{Host: d.port(), Inside: port.Inside})
		}
	}
	for _, inside := range slices.Sorted(maps.Keys(l.passing)) {
		ports = append(ports, policy.Port{Host: l.passing[inside].port(), Inside: inside})
	}
	return ports
}
