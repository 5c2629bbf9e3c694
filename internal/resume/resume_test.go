package resume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

// cutting breaks after so many bytes, and claims to have sent all of its last write.
type cutting struct {
	net.Conn
	left int
}

func (c *cutting) Write(data []byte) (int, error) {
	_, err := c.Conn.Write(data[:min(len(data), c.left)])
	if c.left -= len(data); c.left <= 0 {
		c.left = 0
		c.Close()
	}
	return len(data), err
}

func TestNoByteIsLostOrRepeatedWhenConnectionsBreak(t *testing.T) {
	near, far := New(time.Minute), New(time.Minute)
	defer near.Close()
	defer far.Close()
	data := make([]byte, 8*window)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	go func() { _, _ = io.Copy(far, far) }()
	go func() { _, _ = near.Write(data) }()
	echoed, done := make([]byte, len(data)), make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.ReadFull(near, echoed)
		near.Close()
	}()
	connections := 0
	for err := error(nil); !errors.Is(err, ErrProtocol) && !isDone(done); connections++ {
		ours, theirs := net.Pipe()
		go func() { _ = far.Carry(&cutting{theirs, 1 + rand.IntN(window)}) }()
		err = near.Carry(&cutting{ours, 1 + rand.IntN(window)})
	}
	if <-done; !bytes.Equal(echoed, data) || connections < 8 {
		t.Errorf("after %d connections, the echo is whole: %t", connections, bytes.Equal(echoed, data))
	}
}

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func TestOnlyASilentConnectionIsGivenUp(t *testing.T) {
	const silence = 1500 * time.Millisecond
	near, far := New(silence), New(silence)
	defer near.Close()
	defer far.Close()
	ours, theirs := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, theirs) }()
	if began, err := time.Now(), near.Carry(ours); err == nil || time.Since(began) < silence/2 {
		t.Errorf("it ended after %v with %v", time.Since(began), err)
	}
	ours, theirs = net.Pipe()
	ended := make(chan error, 2)
	go func() { ended <- far.Carry(theirs) }()
	go func() { ended <- near.Carry(ours) }()
	select {
	case err := <-ended:
		t.Errorf("an idle one ended with %v", err)
	case <-time.After(3 * silence):
	}
}

func TestAnEndThatBreaksTheRulesIsCutOff(t *testing.T) {
	packet := func(confirmed, offset uint64, size int) []byte {
		header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, confirmed), offset)
		return append(binary.BigEndian.AppendUint32(header, uint32(size)), make([]byte, size)...)
	}
	var full []byte
	for offset := uint64(0); offset < window; offset += piece {
		full = append(full, packet(0, offset, piece)...)
	}
	for name, c := range map[string]struct {
		sent []byte
		want error
	}{
		"a full window":           {full, io.EOF},
		"more than the window":    {append(full, packet(0, window, 1)...), ErrProtocol},
		"a gap":                   {packet(0, 1, 1), ErrProtocol},
		"a large packet":          {packet(0, 0, piece+1), ErrProtocol},
		"a receipt for no writes": {packet(1, 0, 0), ErrProtocol},
	} {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			_, _ = io.ReadFull(theirs, make([]byte, headerSize))
			_, _ = theirs.Write(c.sent)
		}()
		if err := New(time.Minute).Carry(ours); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
