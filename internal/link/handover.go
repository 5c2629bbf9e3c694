package link

import (
	"encoding/json"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/hutch/hutch/internal/relay"
)

const (
	maxDestination     = 1024
	destinationTimeout = 10 * time.Second
)

// HandOver gives the keeper a connection that was caught inside, and owns conn
// from then on.
func (l *Link) HandOver(to Destination, conn relay.Conn) error {
	header, err := json.Marshal(to)
	if err != nil {
		conn.Close()
		return err
	}
	if socket, is := conn.(*net.TCPConn); is && l.descriptors != nil && !l.streamed.Load() {
		defer conn.Close()
		return SendDescriptor(l.descriptors, header, socket)
	}
	stream, err := l.session.OpenStream()
	if err == nil {
		err = NewChannel(stream).SendBytes(TypeConnect, header)
	}
	if err != nil {
		conn.Close()
		return err
	}
	go relay.Join(conn, streamConn{stream})
	return nil
}

// StreamHandOvers has HandOver copy bytes even if it could pass descriptors.
func (l *Link) StreamHandOvers() { l.streamed.Store(true) }

// EndHandOvers tells the keeper that no more connections will come.
func (l *Link) EndHandOvers() {
	if l.descriptors != nil {
		l.descriptors.Close()
	}
	if l.descriptors == nil || l.streamed.Load() {
		_, _ = l.Open(TypeDone, nil) // streams are accepted in order
	}
}

// Connections calls take for each connection that the guest hands over, until
// the hand-overs end or the link breaks. take owns its connection and must not block.
func (l *Link) Connections(take func(Destination, relay.Conn)) {
	if l.descriptors == nil {
		l.streamedConnections(take)
		return
	}
	for {
		header, file, err := ReceiveDescriptor(l.descriptors, maxDestination)
		if err != nil {
			return
		}
		if file == nil {
			continue
		}
		conn, err := net.FileConn(file)
		file.Close()
		if err != nil {
			continue
		}
		var to Destination
		if tcp, isTCP := conn.(*net.TCPConn); isTCP && json.Unmarshal(header, &to) == nil {
			take(to, tcp)
		} else {
			conn.Close()
		}
	}
}

func (l *Link) streamedConnections(take func(Destination, relay.Conn)) {
	for {
		stream, err := l.session.AcceptStream()
		if err != nil {
			return
		}
		// Headers are read in turn, so silent streams cannot pile up.
		_ = stream.SetReadDeadline(time.Now().Add(destinationTimeout))
		frame, err := NewChannel(stream).receive(maxDestination)
		_ = stream.SetReadDeadline(time.Time{})
		if frame.Type == TypeDone {
			return
		}
		var to Destination
		if err != nil || frame.Type != TypeConnect || frame.Decode(&to) != nil {
			stream.Close()
			continue
		}
		take(to, streamConn{stream})
	}
}

// streamConn gives a yamux stream, whose Close only ends its writing, the two
// kinds of close that a TCP connection has.
type streamConn struct{ *yamux.Stream }

func (s streamConn) CloseWrite() error { return s.Stream.Close() }

func (s streamConn) Close() error {
	_ = s.SetDeadline(time.Unix(1, 0))
	return s.Stream.Close()
}

// Dial connects to a port of the sandbox's localhost.
func (l *Link) Dial(port uint16) (relay.Conn, error) {
	channel, err := l.Open(TypeDial, port)
	if err != nil {
		return nil, err
	}
	if err := channel.AwaitReply(); err != nil {
		channel.Close()
		return nil, err
	}
	return channel.Conn(), nil
}

// Conn returns the stream of a Link's channel, for bytes that are not frames.
func (c *Channel) Conn() relay.Conn { return streamConn{c.stream.(*yamux.Stream)} }
