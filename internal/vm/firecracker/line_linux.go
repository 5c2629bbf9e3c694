package firecracker

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/vm"
)

// line is one stream to its user. Beneath, a snapshot cuts the connection, so a save that fails must make another.
type line struct {
	// mu is held for the whole of a save.
	mu   sync.Mutex
	conn net.Conn
}

func (l *line) current() net.Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

func (l *line) Read(data []byte) (int, error) {
	for {
		conn := l.current()
		if n, err := conn.Read(data); err == nil || l.current() == conn {
			return n, err
		}
	}
}

func (l *line) Write(data []byte) (int, error) { return l.current().Write(data) }

// connect waits until the init listens. It needs the line's lock, once that has a user.
//
// It gives up no connection that is unanswered: the init may yet accept it, and would take its end for the keeper's.
func (m *machine) connect(ctx context.Context) error {
	ctx, cancel := withPatience(ctx)
	defer cancel()
	for {
		conn, err := m.dial(ctx, lineSocket)
		if err != nil {
			return err
		}
		keep := context.AfterFunc(ctx, func() { conn.Close() })
		if accepted := greet(conn); keep() && accepted {
			context.AfterFunc(m.life, func() { conn.Close() })
			m.line.conn = conn
			return nil
		}
		conn.Close()
		if err := m.pause(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
}

// greet asks for the init's port. Firecracker hangs up if nothing listens there.
func greet(conn io.ReadWriter) bool {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", vm.VsockPort); err != nil {
		return false
	}
	// One byte at a time, since the init's own may follow at once.
	answer := make([]byte, len("OK 4294967295\n"))
	for i := range answer {
		if _, err := io.ReadFull(conn, answer[i:i+1]); err != nil {
			return false
		}
		if answer[i] == '\n' {
			return strings.HasPrefix(string(answer), "OK ")
		}
	}
	return false
}
