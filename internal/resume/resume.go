// Package resume keeps one byte stream whole across connections that break.
// Each end holds what it has written until the other has read it, and sends that again over the next connection.
package resume

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// window is the most that either end holds in each direction.
	window = 2 << 20
	piece  = 64 << 10
	// A packet is the count of bytes that its sender has read, the offset of its body, that body's size, and the body.
	headerSize = 8 + 8 + 4
	// beats is how many packets an idle end sends within the silence that ends a connection.
	beats = 4
)

// ErrProtocol means that the other end has broken the rules. The Stream is then closed.
var ErrProtocol = errors.New("the other end of the stream is out of step")

// Stream waits while it has no connection. It trusts nothing that it reads.
type Stream struct {
	silence time.Duration

	mu      sync.Mutex
	changed sync.Cond
	// unread begins at the offset read, and unconfirmed at confirmed.
	unread, unconfirmed []byte
	read, confirmed     uint64
	carrier             *carrier
	closed              bool
}

// carrier is one connection.
type carrier struct {
	conn io.ReadWriteCloser
	// sent and told are the offset that it has written up to, and the count of bytes read that it has reported.
	sent, told uint64
	beatIsDue  bool
}

// New returns one that gives up on a connection after this much silence.
func New(silence time.Duration) *Stream {
	s := &Stream{silence: silence}
	s.changed.L = &s.mu
	return s
}

func (s *Stream) Read(into []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unread) == 0 {
		if s.closed {
			return 0, io.EOF
		}
		s.changed.Wait()
	}
	n := copy(into, s.unread)
	s.unread, s.read = drop(s.unread, n), s.read+uint64(n)
	s.changed.Broadcast()
	return n, nil
}

func (s *Stream) Write(data []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(data) {
		if s.closed {
			return written, io.ErrClosedPipe
		}
		if n := min(len(data)-written, window-len(s.unconfirmed)); n == 0 {
			s.changed.Wait()
		} else {
			s.unconfirmed, written = append(s.unconfirmed, data[written:written+n]...), written+n
			s.changed.Broadcast()
		}
	}
	return written, nil
}

// drop lets go of the memory once nothing is left.
func drop(data []byte, n int) []byte {
	if n == len(data) {
		return nil
	}
	return data[n:]
}

// Close ends it for good, and its connection. The other end is not told.
func (s *Stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.replace(nil)
	return nil
}

// IsCarried reports whether it has a connection.
func (s *Stream) IsCarried() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.carrier != nil
}

// replace needs s.mu.
func (s *Stream) replace(next *carrier) {
	if s.carrier != nil {
		s.carrier.conn.Close()
	}
	s.carrier = next
	s.changed.Broadcast()
}

// Carry uses conn in the place of any other, and returns why it can do so no longer. It closes conn, which must end a Read.
func (s *Stream) Carry(conn io.ReadWriteCloser) error {
	defer conn.Close()
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return io.ErrClosedPipe
	}
	c := &carrier{conn: conn, sent: s.confirmed, beatIsDue: true}
	s.replace(c)
	s.mu.Unlock()
	go s.send(c)
	err := s.receive(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = s.closed || errors.Is(err, ErrProtocol); s.carrier == c || s.closed {
		s.replace(nil)
	}
	return err
}

func (s *Stream) send(c *carrier) {
	defer c.conn.Close()
	beat := time.AfterFunc(s.silence/beats, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.beatIsDue = true
		s.changed.Broadcast()
	})
	defer beat.Stop()
	for packet := s.next(c); packet != nil; packet = s.next(c) {
		beat.Reset(s.silence / beats)
		if _, err := c.conn.Write(packet); err != nil {
			return
		}
	}
}

// next waits for something to send. It returns nil once c has been replaced.
func (s *Stream) next(c *carrier) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.carrier == c; s.changed.Wait() {
		c.sent = max(c.sent, s.confirmed)
		body := s.unconfirmed[c.sent-s.confirmed:]
		if body = body[:min(len(body), piece)]; len(body) == 0 && !c.beatIsDue && s.read-c.told < window/4 {
			continue
		}
		packet := binary.BigEndian.AppendUint64(make([]byte, 0, headerSize+len(body)), s.read)
		packet = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(packet, c.sent), uint32(len(body)))
		c.sent, c.told, c.beatIsDue = c.sent+uint64(len(body)), s.read, false
		return append(packet, body...)
	}
	return nil
}

// receive never waits for Read, so silence always means that the connection is dead.
func (s *Stream) receive(c *carrier) error {
	silent := time.AfterFunc(s.silence, func() { c.conn.Close() })
	defer silent.Stop()
	for buffer := make([]byte, piece); ; silent.Reset(s.silence) {
		if _, err := io.ReadFull(c.conn, buffer[:headerSize]); err != nil {
			return err
		}
		confirmed, offset, size := binary.BigEndian.Uint64(buffer), binary.BigEndian.Uint64(buffer[8:]), binary.BigEndian.Uint32(buffer[16:])
		if size > piece {
			return fmt.Errorf("%w: a packet of %d bytes", ErrProtocol, size)
		}
		if _, err := io.ReadFull(c.conn, buffer[:size]); err != nil {
			return err
		}
		if err := s.take(confirmed, offset, buffer[:size]); err != nil {
			return err
		}
	}
}

func (s *Stream) take(confirmed, offset uint64, body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.read + uint64(len(s.unread))
	if offset > end || offset+uint64(len(body)) > s.read+window || confirmed > s.confirmed+uint64(len(s.unconfirmed)) {
		return ErrProtocol
	}
	if confirmed > s.confirmed {
		s.unconfirmed, s.confirmed = drop(s.unconfirmed, int(confirmed-s.confirmed)), confirmed
	}
	s.unread = append(s.unread, body[min(end-offset, uint64(len(body))):]...)
	s.changed.Broadcast()
	return nil
}
