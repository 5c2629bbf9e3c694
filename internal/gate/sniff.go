package gate

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/relay"
)

const (
	peekSize = 8 << 10
	maxHello = 128 << 10
)

// peeker is a connection whose first bytes can be read twice.
type peeker struct {
	relay.Conn
	buffer *bufio.Reader
	// replay is read before buffer.
	replay []byte
}

func newPeeker(conn relay.Conn) *peeker {
	return &peeker{Conn: conn, buffer: bufio.NewReaderSize(conn, peekSize)}
}

func (p *peeker) Read(into []byte) (int, error) {
	if len(p.replay) == 0 {
		return p.buffer.Read(into)
	}
	n := copy(into, p.replay)
	p.replay = p.replay[n:]
	return n, nil
}

func (p *peeker) buffered() []byte {
	data, _ := p.buffer.Peek(p.buffer.Buffered())
	return data
}

// forwardTo sends what was peeked, then lets the bare connections do the rest.
func (p *peeker) forwardTo(to relay.Conn) {
	if seen := append(p.replay, p.buffered()...); len(seen) > 0 {
		if _, err := to.Write(seen); err != nil {
			relay.Abort(p.Conn)
			return
		}
	}
	relay.Forward(to, p.Conn)
}

// speaksFirst waits for a byte from either side, since a mail or database
// server greets before its client does. It reports whether the client has sent one.
func speaksFirst(client, upstream *peeker) bool {
	heard := make(chan struct{}, 2)
	sides := []*peeker{client, upstream}
	for _, side := range sides {
		go func() {
			_, _ = side.buffer.Peek(1)
			heard <- struct{}{}
		}()
	}
	for _, deadline := range []time.Time{time.Unix(1, 0), {}} {
		<-heard
		for _, side := range sides {
			_ = side.SetReadDeadline(deadline)
		}
	}
	return client.buffer.Buffered() > 0
}

type protocol int

const (
	protocolOther protocol = iota
	protocolTLS
	protocolHTTP
)

var (
	commonMethods = []string{"GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "TRACE ", "CONNECT "}
	requestLine   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^[!-~]+\s.*HTTP/1`) })
)

// sniff tells a protocol by the client's first bytes. On the two standard
// ports it is strict, so that odd framing cannot earn an unchecked tunnel.
func sniff(client *peeker, port uint16) protocol {
	first, err := client.buffer.Peek(1)
	if err != nil {
		return protocolOther
	}
	const firstRecordType, lastRecordType, majorVersion = 20, 23, 3
	if first[0] >= firstRecordType && first[0] <= lastRecordType {
		if start, _ := client.buffer.Peek(2); port == 443 || len(start) < 2 || start[1] == majorVersion {
			return protocolTLS
		}
	}
	if port == 80 {
		return protocolHTTP
	}
	for {
		line, _, complete := bytes.Cut(bytes.TrimLeft(client.buffered(), "\r\n"), []byte("\n"))
		if requestLine().Match(line) {
			return protocolHTTP
		}
		mayBecomeHTTP := slices.ContainsFunc(commonMethods, func(method string) bool {
			n := min(len(line), len(method))
			return string(line[:n]) == method[:n]
		})
		if complete || !mayBecomeHTTP {
			return protocolOther
		}
		if _, err := client.buffer.Peek(client.buffer.Buffered() + 1); errors.Is(err, io.EOF) {
			return protocolOther
		} else if err != nil {
			return protocolHTTP // a very long or very slow request line
		}
	}
}

// readHello parses the TLS greeting, however it is split up, and leaves it to be read again.
func readHello(client *peeker) (*tls.ClientHelloInfo, error) {
	_ = client.SetReadDeadline(time.Now().Add(handshakeTimeout))
	defer func() { _ = client.SetReadDeadline(time.Time{}) }()
	var seen bytes.Buffer
	var hello *tls.ClientHelloInfo
	err := tls.Server(listenOnly{client, io.TeeReader(io.LimitReader(client, maxHello), &seen)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = info
			return nil, io.EOF
		},
	}).Handshake()
	client.replay = append(seen.Bytes(), client.replay...)
	if hello == nil {
		return nil, err
	}
	return hello, nil
}

// listenOnly drops the alert with which an abandoned handshake ends.
type listenOnly struct {
	net.Conn
	from io.Reader
}

func (l listenOnly) Read(into []byte) (int, error)  { return l.from.Read(into) }
func (l listenOnly) Write(data []byte) (int, error) { return len(data), nil }
