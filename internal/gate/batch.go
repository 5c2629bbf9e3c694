package gate

import (
	"bytes"
	"io"
	"sync"

	"github.com/hutch/hutch/internal/relay"
)

// batchSize is how much of a long reply is read, and written, with one system call. TLS alone makes two for every 16 KiB.
const batchSize = 256 << 10

// corked is a connection whose writes can be held back.
type corked struct {
	relay.Conn
	mu   sync.Mutex
	held []byte // nil while they are not
}

func (c *corked) Write(data []byte) (int, error) {
	c.mu.Lock()
	if c.held == nil {
		c.mu.Unlock()
		return c.Conn.Write(data)
	}
	defer c.mu.Unlock()
	if c.held = append(c.held, data...); len(c.held) < batchSize {
		return len(data), nil
	}
	return len(data), c.send()
}

func (c *corked) send() (err error) {
	if len(c.held) > 0 {
		_, err = c.Conn.Write(c.held)
		c.held = c.held[:0]
	}
	return err
}

// flush sends what is held, and says whether to hold more.
func (c *corked) flush(hold bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.send()
	if !hold {
		c.held = nil
	} else if c.held == nil {
		c.held = []byte{}
	}
	return err
}

// batched lies under the TLS of an opened connection's upstream.
type batched struct {
	relay.Conn
	client corked
	// buffer is nil unless a long reply is passing. ahead is its part that has yet to be read.
	buffer, ahead []byte
}

// Read sends the client all that it can have before it waits, so that a stream is never delayed.
func (b *batched) Read(into []byte) (int, error) {
	if len(b.ahead) == 0 && b.buffer == nil {
		return b.Conn.Read(into)
	}
	if len(b.ahead) == 0 {
		if err := b.client.flush(true); err != nil {
			return 0, err
		}
		n, err := b.Conn.Read(b.buffer)
		if b.ahead = b.buffer[:n]; n == 0 {
			return 0, err
		}
	}
	n := copy(into, b.ahead)
	b.ahead = b.ahead[n:]
	return n, nil
}

// onceLong begins to batch when content has proved long. end must follow.
func (b *batched) onceLong(content io.Reader) io.Reader {
	total := 0
	return readerFunc(func(into []byte) (int, error) {
		n, err := content.Read(into)
		if total += n; total > batchSize && b.buffer == nil {
			b.buffer = make([]byte, batchSize)
		}
		return n, err
	})
}

func (b *batched) end() error {
	b.buffer, b.ahead = nil, bytes.Clone(b.ahead)
	return b.client.flush(false)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }
