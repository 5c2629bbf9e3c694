package link

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// MaxFrame bounds one frame's payload. It leaves room for the largest argument
// list that Linux accepts by default.
const MaxFrame = 4 << 20

// Frame is one typed message: a byte of type, four of length, and a payload.
type Frame struct {
	Type    Type
	Payload []byte
}

// Decode reads a JSON payload into v.
func (f Frame) Decode(v any) error {
	if err := json.Unmarshal(f.Payload, v); err != nil {
		return fmt.Errorf("link: frame of type %d: %w", f.Type, err)
	}
	return nil
}

// Channel exchanges frames over a byte stream. Many goroutines may send; one receives.
type Channel struct {
	stream  io.ReadWriteCloser
	sending sync.Mutex
}

// NewChannel reads no further than the frames it returns, so stream can carry
// something else afterwards.
func NewChannel(stream io.ReadWriteCloser) *Channel { return &Channel{stream: stream} }

// SendBytes sends one frame.
func (c *Channel) SendBytes(t Type, payload []byte) error {
	if len(payload) > MaxFrame {
		return fmt.Errorf("link: a message of %d bytes is over the limit of %d", len(payload), MaxFrame)
	}
	frame := make([]byte, 5, 5+len(payload))
	frame[0] = byte(t)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := c.stream.Write(append(frame, payload...))
	return err
}

// Send sends v as JSON.
func (c *Channel) Send(t Type, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.SendBytes(t, payload)
}

// Receive returns the next frame.
func (c *Channel) Receive() (Frame, error) { return c.receive(MaxFrame) }

func (c *Channel) receive(limit uint32) (Frame, error) {
	var header [5]byte
	if _, err := io.ReadFull(c.stream, header[:]); err != nil {
		return Frame{}, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > limit {
		return Frame{}, fmt.Errorf("link: a frame of %d bytes is over the limit of %d", size, limit)
	}
	frame := Frame{Type(header[0]), make([]byte, size)}
	_, err := io.ReadFull(c.stream, frame.Payload)
	return frame, err
}

// Reply answers a request with its outcome.
func (c *Channel) Reply(outcome error) error {
	if outcome != nil {
		return c.SendBytes(TypeFailed, []byte(outcome.Error()))
	}
	return c.SendBytes(TypeDone, nil)
}

// RemoteError is a failure that the other end reported. Its text is untrusted.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// ReceiveInto decodes the next message, unless the other end reports a failure in its place.
func (c *Channel) ReceiveInto(message any) error {
	frame, err := c.Receive()
	if err != nil {
		return err
	}
	if frame.Type == TypeFailed {
		return RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
	}
	return frame.Decode(message)
}

// AwaitReply returns the outcome that the other end gave to Reply.
func (c *Channel) AwaitReply() error {
	frame, err := c.receive(16 << 10)
	switch {
	case err != nil:
		return err
	case frame.Type == TypeDone:
		return nil
	case frame.Type == TypeFailed:
		return RemoteError(frame.Payload)
	}
	return fmt.Errorf("link: a frame of type %d where a reply belongs", frame.Type)
}

// Close ends the stream.
func (c *Channel) Close() error { return c.stream.Close() }
