package gate

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/relay"
)

// tape is a connection that reads what it was given, and keeps what is written.
type tape struct {
	relay.Conn
	from    io.Reader
	written bytes.Buffer
}

func (t *tape) Read(into []byte) (int, error)  { return t.from.Read(into) }
func (t *tape) Write(data []byte) (int, error) { return t.written.Write(data) }
func (*tape) SetReadDeadline(time.Time) error  { return nil }
func (*tape) LocalAddr() net.Addr              { return nil }

func FuzzServerName(f *testing.F) {
	for _, name := range []string{"api.test", "127.0.0.1"} {
		client := &tape{from: new(bytes.Buffer)}
		_ = tls.Client(client, &tls.Config{ServerName: name, NextProtos: []string{"h2"}}).Handshake()
		greeting := client.written.Bytes()
		if hello, err := readHello(newPeeker(&tape{from: bytes.NewReader(greeting)})); err != nil || (hello.ServerName == name) != (name == "api.test") {
			f.Fatalf("got %+v for %s: %v", hello, name, err)
		}
		f.Add(greeting)
		f.Add(greeting[:40])
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		conn := &tape{from: bytes.NewReader(data)}
		client := newPeeker(conn)
		sniff(client, 8443)
		_, _ = readHello(client)
		if rest, _ := io.ReadAll(client); !bytes.Equal(rest, data) || conn.written.Len() > 0 {
			t.Fatalf("looking at %q left %q, and answered %q", data, rest, &conn.written)
		}
	})
}

func FuzzHead(f *testing.F) {
	for _, text := range []string{"GET / HTTP/1.1\r\nHost:  a.test \r\n\r\n", "\nPOST / HTTP/1.0\nA:\n\n", "GET /\r\n a: b\r\n\r\n", "A\r\r\n\r\n"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := readHead(bufio.NewReader(bytes.NewReader(data)))
		if err != nil || len(h.bytes()) > maxHead {
			return
		}
		if again, err := readHead(bufio.NewReader(bytes.NewReader(h.bytes()))); err != nil || !reflect.DeepEqual(again, h) {
			t.Fatalf("%q became %+v, and then %+v: %v", data, h, again, err)
		}
	})
}
