// Package relay copies bytes between two connections as if they were one.
package relay

import (
	"errors"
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
	if err := copyAll(to, from); err != nil {
		Abort(to)
		Abort(from)
		return
	}
	_ = to.CloseWrite()
}

func copyAll(to, from Conn) error {
	_, toTCP := to.(*net.TCPConn)
	if _, fromTCP := from.(*net.TCPConn); toTCP && fromTCP {
		_, err := io.Copy(to, from)
		return err
	}
	// The buffer grows only for a connection that fills it.
	const firstSize, lastSize = 8 << 10, 256 << 10
	for buffer := make([]byte, firstSize); ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if n == len(buffer) && n < lastSize {
			buffer = make([]byte, 2*n)
		}
	}
}

// Abort closes conn so that its peer sees a reset, not a complete stream.
func Abort(conn net.Conn) {
	if tcp, isTCP := conn.(*net.TCPConn); isTCP {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}

// Buffered is conn, after a reader has read ahead in it.
func Buffered(conn net.Conn, reader io.Reader) Conn { return buffered{conn, reader} }

type buffered struct {
	net.Conn
	reader io.Reader
}

func (b buffered) Read(into []byte) (int, error) { return b.reader.Read(into) }

func (b buffered) CloseWrite() error {
	if half, is := b.Conn.(Conn); is {
		return half.CloseWrite()
	}
	return b.Close()
}
