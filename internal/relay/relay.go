// Package relay copies bytes between two connections as if they were one.
package relay

import (
	"io"
	"net"
)

// Conn is a connection whose two directions end separately.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Join copies both ways until both have ended, then closes a and b.
func Join(a, b Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		Forward(a, b)
	}()
	Forward(b, a)
	<-done
	a.Close()
	b.Close()
}

// Forward copies one direction and passes its end on. Between TCP connections
// the kernel moves the bytes.
func Forward(to, from Conn) {
	if _, err := io.Copy(to, from); err != nil {
		Abort(to)
		Abort(from)
		return
	}
	_ = to.CloseWrite()
}

// Abort closes conn so that its peer sees a reset, not a complete stream.
func Abort(conn net.Conn) {
	if tcp, isTCP := conn.(*net.TCPConn); isTCP {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}
