package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/testkit"
)

// patience only turns a hang into a failure.
const patience = 30 * time.Second

type wire struct{ bytes.Buffer }

func (*wire) Close() error { return nil }

func TestFrameLimits(t *testing.T) {
	stream := &wire{}
	channel := NewChannel(stream)
	for _, size := range []int{0, 1, MaxFrame} {
		payload := bytes.Repeat([]byte{0xff}, size)
		testkit.Check(t, channel.SendBytes(TypeStdout, payload))
		stream.WriteString("rest")
		frame, err := channel.Receive()
		if err != nil || frame.Type != TypeStdout || !bytes.Equal(frame.Payload, payload) || string(stream.Next(5)) != "rest" {
			t.Errorf("a frame of %d bytes came as %d, %v", size, len(frame.Payload), err)
		}
	}
	if err := channel.SendBytes(TypeStdout, make([]byte, MaxFrame+1)); err == nil || stream.Len() != 0 {
		t.Errorf("sending too much: %v, with %d bytes written", err, stream.Len())
	}
	for size, want := range map[uint32]string{MaxFrame + 1: "over the limit", 1<<32 - 1: "over the limit", 9: "unexpected EOF"} {
		stream.Reset()
		stream.Write(append(binary.BigEndian.AppendUint32([]byte{byte(TypeStdout)}, size), "short"...))
		if _, err := channel.Receive(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a header that claims %d bytes: %v; want %q", size, err, want)
		}
	}
}

func TestReplies(t *testing.T) {
	channel := NewChannel(&wire{})
	testkit.Check(t, errors.Join(channel.Reply(nil), channel.Reply(errors.New("no room")),
		channel.SendBytes(TypeExit, nil), channel.SendBytes(TypeDone, make([]byte, 1<<20))))
	testkit.Check(t, channel.AwaitReply())
	for _, want := range []string{"no room", "where a reply belongs", "over the limit"} {
		if err := channel.AwaitReply(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

type handed struct {
	to   Destination
	conn relay.Conn
}

// connect returns the guest's end of a link, and a way to get the keeper's next connection.
func connect(t *testing.T, descriptors bool) (*Link, func() handed) {
	var outside, inside Transport
	if descriptors {
		outside, inside = withDescriptors(t)
	} else {
		outside.Stream, inside.Stream = net.Pipe()
	}
	keeper, err := Keeper(outside)
	testkit.Check(t, err)
	guest, err := Guest(inside)
	testkit.Check(t, err)
	t.Cleanup(func() { guest.Close(); keeper.Close() })
	taken := make(chan handed, 8)
	go keeper.Connections(func(to Destination, conn relay.Conn) { taken <- handed{to, conn} })
	return guest, func() (next handed) {
		select {
		case next = <-taken:
			t.Cleanup(func() { next.conn.Close() })
			testkit.Check(t, next.conn.SetDeadline(time.Now().Add(patience)))
		case <-time.After(patience):
			t.Fatal("no connection was handed over")
		}
		return next
	}
}

func tcpPair(t *testing.T) (client, caught *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Check(t, err)
	defer listener.Close()
	client, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	testkit.Check(t, err)
	caught, err = listener.AcceptTCP()
	testkit.Check(t, errors.Join(err, client.SetDeadline(time.Now().Add(patience))))
	t.Cleanup(func() { client.Close(); caught.Close() })
	return client, caught
}

func TestHandOver(t *testing.T) {
	for name, descriptors := range map[string]bool{"by descriptor": true, "over a byte stream": false} {
		t.Run(name, func(t *testing.T) {
			guest, next := connect(t, descriptors)
			_, caught := tcpPair(t)
			testkit.Check(t, guest.HandOver(Destination{strings.Repeat("a", maxDestination), 443}, caught))

			for _, clientFirst := range []bool{true, false} {
				client, caught := tcpPair(t)
				want := Destination{"a.test", 443}
				testkit.Check(t, guest.HandOver(want, caught))
				got := next()
				if got.to != want {
					t.Fatalf("got a connection to %.20s; want %s", got.to.Host, want.Host)
				}
				if clientFirst {
					sendAndHalfClose(t, client, got.conn)
				}
				sendAndHalfClose(t, got.conn, client)
				if !clientFirst {
					sendAndHalfClose(t, client, got.conn)
				}
			}
		})
	}
}

// sendAndHalfClose sends more than a stream's window holds.
func sendAndHalfClose(t *testing.T, from, to relay.Conn) {
	t.Helper()
	want, sent := bytes.Repeat([]byte("0123456789"), 100_000), make(chan error, 1)
	go func() {
		_, err := from.Write(want)
		sent <- errors.Join(err, from.CloseWrite())
	}()
	got, err := io.ReadAll(to)
	if err = errors.Join(err, <-sent); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%d of %d bytes came: %v", len(got), len(want), err)
	}
}

func FuzzFrame(f *testing.F) {
	for _, text := range []string{"\x05\x00\x00\x00\x02{}", "\x01\x00\x00\x00\x00\x0c\x00\x00\x00\x01x", "\x0c\xff\xff\xff\xff", "\x0c\x00\x00\x00\x09short"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		in, out := &wire{*bytes.NewBuffer(data)}, &wire{}
		for from := NewChannel(in); ; {
			frame, err := from.Receive()
			if err != nil {
				break
			}
			_, _ = frame.Decode(new(Destination)), frame.Decode(new(Exit))
			testkit.Check(t, NewChannel(out).SendBytes(frame.Type, frame.Payload))
		}
		if !bytes.HasPrefix(data, out.Bytes()) {
			t.Fatalf("%q was read as %q", data, out.Bytes())
		}
	})
}
