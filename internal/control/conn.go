package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/store"
)

// Conn is either end of a connection.
type Conn struct {
	*link.Channel
	socket relay.Conn
}

// Over wraps a socket.
func Over(socket relay.Conn) *Conn { return &Conn{link.NewChannel(socket), socket} }

// ErrNoKeeper means that none runs, or that it ended before it took the Request.
var ErrNoKeeper = errors.New("it is stopped")

// ErrHungUp is the ErrNoKeeper of one that gave no answer at all.
var ErrHungUp = fmt.Errorf("%w", ErrNoKeeper)

type failure struct {
	Text, Reason string
	Hints, Paths []string
}

// Ask sends a Request and waits for the answer. notify and result may be nil.
func (c *Conn) Ask(ctx context.Context, request Request, notify func(string), result any) error {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	request.Version = Version
	// A keeper that has refused may have closed already. Its answer is still there to be read.
	if err := c.Send(typeRequest, request); err != nil && !errors.As(err, new(*net.OpError)) {
		return err
	}
	for document := []byte(nil); ; {
		frame, err := c.Receive()
		switch {
		case err != nil:
			return cmp.Or(context.Cause(ctx), ErrHungUp)
		case frame.Type == TypeNotice && notify != nil:
			notify(string(frame.Payload))
		case frame.Type == TypeResult:
			document = append(document, frame.Payload...)
		case frame.Type == typeAnswer && len(frame.Payload) > 0:
			return decodeFailure(frame)
		case frame.Type == typeAnswer && result != nil && document != nil:
			return json.Unmarshal(document, result)
		case frame.Type == typeAnswer:
			return nil
		}
	}
}

func decodeFailure(frame link.Frame) error {
	var f failure
	if err := frame.Decode(&f); err != nil {
		return err
	}
	err := errors.New(f.Text)
	if f.Reason == hint.Stopped {
		return ErrNoKeeper
	}
	if f.Reason != "" {
		err = hint.WithReason(f.Reason, err, f.Paths...)
	}
	return hint.Wrap(err, f.Hints...)
}

// Ask makes one Request of a sandbox's keeper, and starts none.
func Ask(ctx context.Context, folder store.Folder, request Request, notify func(string), result any) error {
	socket, err := folder.Dial()
	if err != nil {
		return ErrNoKeeper
	}
	defer socket.Close()
	return Over(socket).Ask(ctx, request, notify, result)
}

// Request reads the first frame.
func (c *Conn) Request() (request Request, err error) {
	frame, err := c.Receive()
	if err == nil {
		err = frame.Decode(&request)
	}
	if err == nil && request.Version != Version && request.Op != OpStop {
		err = hint.Wrap(errors.New("its keeper is another version of hutch"), "`hutch stop` it, and it starts again with this one")
	}
	return request, err
}

// Notify tells the person at the other end.
func (c *Conn) Notify(text string) { _ = c.SendBytes(TypeNotice, []byte(text)) }

// Answer gives the outcome, and result if that is not nil. A client that has gone needs none.
func (c *Conn) Answer(result any, outcome error) {
	var payload []byte
	switch {
	case outcome != nil:
		f := failure{Text: outcome.Error(), Hints: hint.Of(outcome)}
		if reasoned, is := errors.AsType[*hint.Reasoned](outcome); is {
			f.Reason, f.Paths = reasoned.Reason, reasoned.Paths
		} else if errors.Is(outcome, ErrNoKeeper) {
			f.Reason = hint.Stopped
		}
		payload, _ = json.Marshal(f)
	case result != nil:
		_ = json.NewEncoder(c.Writer(TypeResult)).Encode(result)
	}
	_ = c.SendBytes(typeAnswer, payload)
}

// Gone reports whether the other end has hung up.
func (c *Conn) Gone() (gone bool) {
	socket, is := c.socket.(syscall.Conn)
	if !is {
		return false
	}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { gone = hasHungUp(fd) })
	}
	return gone || err != nil
}

// SendWithin gives up on a reader that is stuck.
func (c *Conn) SendWithin(limit time.Duration, frame link.Frame) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(limit))
	return c.SendBytes(frame.Type, frame.Payload)
}

// Socket is for what follows the frames.
func (c *Conn) Socket() relay.Conn { return c.socket }
