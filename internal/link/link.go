// Package link carries everything that crosses a sandbox's wall: one byte
// stream, multiplexed and versioned. The keeper's end trusts nothing it reads.
package link

import (
	"errors"
	"io"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// Transport is what a backend provides to reach its guest.
type Transport struct {
	Stream io.ReadWriteCloser
	// Descriptors, where both ends share a kernel, passes connections as
	// sockets so that their bytes need not be copied through Stream.
	Descriptors *net.UnixConn
}

// Close closes both parts.
func (t Transport) Close() error {
	err := t.Stream.Close()
	if t.Descriptors != nil {
		err = errors.Join(err, t.Descriptors.Close())
	}
	return err
}

// Link is one end of the connection between a keeper and its guest.
type Link struct {
	session     *yamux.Session
	descriptors *net.UnixConn
	// streamed means that the other end takes none.
	streamed atomic.Bool
}

// A window is what one stream can make its receiver hold. The guest's is wider, for downloads.
const keeperWindow, guestWindow = 256 << 10, 2 << 20

// Keeper starts the outside end of a link.
func Keeper(t Transport) (*Link, error) { return start(t, yamux.Client, keeperWindow) }

// Guest starts the inside end of a link.
func Guest(t Transport) (*Link, error) { return start(t, yamux.Server, guestWindow) }

func start(t Transport, side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), window uint32) (*Link, error) {
	config := yamux.DefaultConfig()
	config.LogOutput, config.MaxStreamWindowSize = io.Discard, window
	// No timers: either end may be suspended for hours, and a dead one closes the stream.
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	session, err := side(&wholeFrames{ReadWriteCloser: t.Stream}, config)
	if err != nil {
		return nil, err
	}
	return &Link{session: session, descriptors: t.Descriptors}, nil
}

// Open starts a stream whose first frame is v.
func (l *Link) Open(t Type, v any) (*Channel, error) {
	stream, err := l.session.OpenStream()
	if err != nil {
		return nil, err
	}
	channel := NewChannel(stream)
	if err := channel.Send(t, v); err != nil {
		stream.Close()
		return nil, err
	}
	return channel, nil
}

// IsBroken asks the other end for a sign of life. One that is only slow to give it does not count.
func (l *Link) IsBroken() bool {
	failed := make(chan error, 1)
	go func() {
		_, err := l.session.Ping()
		failed <- err
	}()
	select {
	case err := <-failed:
		return err != nil
	case <-time.After(lookTimeout):
		return false
	}
}

// lookTimeout keeps a guest that does not answer from holding its keeper up.
const lookTimeout = 5 * time.Second

// Look asks the guest. What it answers is untrusted.
func (l *Link) Look(look Look) (seen Seen, err error) {
	channel, err := l.Open(TypeLook, look)
	if err != nil {
		return seen, err
	}
	defer channel.Close()
	_ = channel.Conn().SetDeadline(time.Now().Add(lookTimeout))
	frame, err := channel.Receive()
	if err != nil {
		return seen, err
	}
	return seen, frame.Decode(&seen)
}

// Accept returns the next stream that the keeper opened.
func (l *Link) Accept() (*Channel, error) {
	stream, err := l.session.AcceptStream()
	if err != nil {
		return nil, err
	}
	return NewChannel(stream), nil
}

// Close breaks the link.
func (l *Link) Close() error {
	if l.descriptors != nil {
		l.descriptors.Close()
	}
	return l.session.Close()
}
