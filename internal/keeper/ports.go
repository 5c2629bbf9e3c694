package keeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/relay"
)

// maxVisitors bounds the connections to one published port.
const maxVisitors = 1024

// publish listens on these ports of the host's loopback, and no others. It names the ones that it chose.
func (l *life) publish(ports []policy.Port) (notices []string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := map[policy.Port]*net.TCPListener{}
	for _, port := range ports {
		if next[port] = l.ports[port]; next[port] != nil {
			continue
		}
		if next[port], err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port.Host)}); err != nil {
			delete(next, port)
			next, l.ports = l.ports, next // so that the new ones are closed below
			err = hint.Wrap(fmt.Errorf("publish port %d: %w", port.Inside, errors.Unwrap(err)), fmt.Sprintf("choose another, or any that is free with -p 0:%d", port.Inside))
			break
		}
		if port.Host == 0 {
			notices = append(notices, fmt.Sprintf("port %d is published at %s", port.Inside, next[port].Addr()))
		}
		go l.servePort(next[port], port.Inside)
	}
	for port, listener := range l.ports {
		if next[port] == nil {
			listener.Close()
		}
	}
	l.ports = next
	return notices, err
}

func (l *life) servePort(listener *net.TCPListener, inside uint16) {
	for visitors := make(chan struct{}, maxVisitors); ; {
		visitors <- struct{}{}
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		go func() {
			if err != nil {
				time.Sleep(time.Second) // out of descriptors, for now
			} else if l.visit(conn, inside) != nil {
				relay.Abort(conn)
			}
			<-visitors
		}()
	}
}

func (l *life) visit(conn *net.TCPConn, inside uint16) error {
	done, err := l.use()
	if err != nil {
		return err
	}
	defer done()
	server, err := l.link.Dial(inside)
	if err == nil {
		defer context.AfterFunc(l.running, func() { conn.Close() })()
		relay.Join(conn, server)
	}
	return err
}

// published needs l.mu.
func (l *life) published() (ports []policy.Port) {
	for _, port := range l.current.ports {
		if listener := l.ports[port]; listener != nil {
			ports = append(ports, policy.Port{Host: listener.Addr().(*net.TCPAddr).AddrPort().Port(), Inside: port.Inside})
		}
	}
	return ports
}
