package gate

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// exchange is one request that awaits its reply.
type exchange struct {
	method  string
	upgrade string // what the request asks to switch to, if anything
	// done is closed once the reply is sent, or has switched protocols.
	done     chan struct{}
	switched bool
}

// http1Relay passes requests one way and replies the other. The two run apart,
// so that a reply can start before its request ends, and either side's close is passed on.
type http1Relay struct {
	*connection
	client, upstream *peeker
	encrypted        bool
	pending          chan *exchange
	repliesEnded     chan struct{}
}

func (c *connection) relayHTTP1(client, upstream *peeker, encrypted bool) {
	r := &http1Relay{c, client, upstream, encrypted, make(chan *exchange, 1), make(chan struct{})}
	go func() {
		defer close(r.repliesEnded)
		r.replies()
		_ = client.CloseWrite()
		_ = client.SetReadDeadline(time.Now().Add(lingerTime))
	}()
	err := r.requests()
	c.clientDone()
	if err == nil {
		_ = upstream.CloseWrite()
	} else {
		// The upstream may have answered early and hung up, and that answer should arrive.
		_ = upstream.SetReadDeadline(time.Now().Add(lingerTime))
	}
	<-r.repliesEnded
}

// requests returns nil when the client has finished in good order.
func (r *http1Relay) requests() error {
	var previous *exchange
	for {
		if _, err := r.client.buffer.Peek(1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if previous != nil {
			select {
			case <-previous.done:
			case <-r.repliesEnded:
			}
			if isClosed(previous.done) && previous.switched {
				_, err := io.Copy(r.upstream, r.client)
				return err
			}
		}
		if isClosed(r.repliesEnded) {
			return io.ErrClosedPipe
		}
		var err error
		if previous, err = r.request(); err != nil {
			return err
		}
	}
}

func (r *http1Relay) request() (*exchange, error) {
	h, err := readHead(r.client.buffer)
	if err != nil && !errors.Is(err, errMalformed) {
		return nil, err
	}
	var length int64
	var refused *answer
	if err == nil {
		length, err = h.bodyLength()
	}
	if err == nil {
		refused, err = r.check(h)
	}
	if err != nil {
		refused = r.refusal(KindRequest, "well-formed HTTP", "the request is "+err.Error(), "")
		refused.status = http.StatusBadRequest
	}
	if refused != nil {
		refused.writeHTTP1(r.client)
		r.upstream.Close()
		return nil, io.ErrClosedPipe
	}

	method, _, _ := strings.Cut(h.line, " ")
	x := &exchange{method: method, upgrade: h.list("Upgrade"), done: make(chan struct{})}
	r.pending <- x
	if _, err := r.upstream.Write(h.bytes()); err != nil || length == unstated {
		return x, err
	}
	content := newBody(r.client.buffer, length)
	if err := sendBody(r.upstream, content, content, length == chunked, nil); err != nil {
		_, _ = io.CopyN(io.Discard, content, maxDiscard) // so that an early answer is not lost in a reset
		return nil, err
	}
	return x, nil
}

// check refuses a request for another host, and swaps secrets into the rest.
func (r *http1Relay) check(h *head) (*answer, error) {
	parts := strings.Split(h.line, " ")
	if len(parts) != 3 || parts[2] != "HTTP/1.1" && parts[2] != "HTTP/1.0" {
		return nil, fmt.Errorf("%w: its first line is not METHOD TARGET HTTP/1.x", errMalformed)
	}
	if parts[2] == "HTTP/1.0" && h.values("Transfer-Encoding") != nil {
		return nil, fmt.Errorf("%w: HTTP/1.0 has no chunks", errMalformed)
	}
	hosts := h.values("Host")
	if target := parts[1]; !strings.HasPrefix(target, "/") && target != "*" {
		// A whole URL, or CONNECT's host and port, overrides the Host header.
		if _, rest, isURL := strings.Cut(target, "://"); isURL {
			target, _, _ = strings.Cut(rest, "/")
		}
		hosts = append(hosts, target)
	}
	if refused := r.checkHosts(hosts...); refused != nil || r.secrets == nil {
		return refused, nil
	}
	for i, f := range h.fields {
		var refused *answer
		if h.fields[i].value, refused = r.secrets.swap(f.name, f.value, r.encrypted); refused != nil {
			return refused, nil
		}
	}
	// Compression would hide an echoed secret, and so would HTTP/2's.
	h.set("Accept-Encoding", "identity")
	h.remove("Sec-WebSocket-Extensions")
	if strings.Contains(h.list("Upgrade"), "h2") {
		h.remove("Upgrade")
	}
	return nil, nil
}

func (c *connection) checkHosts(hosts ...string) *answer {
	for _, host := range hosts {
		if !c.names(host) {
			return c.refusal(KindRequest, "host header", fmt.Sprintf("the request asks for %.253q instead", host), "")
		}
	}
	return nil
}

func (r *http1Relay) replies() {
	for {
		if _, err := r.upstream.buffer.Peek(1); err != nil {
			return
		}
		select {
		case x := <-r.pending:
			if !r.reply(x) {
				return
			}
			close(x.done)
		default:
			return // nobody asked
		}
	}
}

// reply passes on one reply, and reports whether another can follow.
func (r *http1Relay) reply(x *exchange) bool {
	scrub := r.secrets.scrubber()
	for {
		h, err := readHead(r.upstream.buffer)
		if err != nil {
			return false
		}
		_, rest, _ := strings.Cut(h.line, " ")
		status, _ := strconv.Atoi(rest[:min(3, len(rest))])
		if status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified && x.method != http.MethodHead {
			return r.replyWithBody(h, scrub)
		}
		if _, err := r.client.Write(scrub.bytes(h.bytes())); err != nil {
			return false
		}
		if status == http.StatusSwitchingProtocols && x.upgrade != "" {
			x.switched = true
			close(x.done)
			if scrub != nil && h.list("Upgrade") == "websocket" {
				_ = scrubWebSocket(r.client, r.upstream.buffer, scrub)
			} else {
				_ = scrub.copy(r.client, r.upstream.buffer)
			}
			return false
		}
		if status >= http.StatusOK {
			return true
		}
	}
}

func (r *http1Relay) replyWithBody(h *head, scrub *scrubber) bool {
	length, err := h.bodyLength()
	if err != nil {
		return false
	}
	raw := newBody(r.upstream.buffer, length)
	content, asChunks := io.Reader(raw), length == chunked
	if scrub != nil && length != 0 {
		decode, withheld := r.decoder(h.list("Content-Encoding"))
		if withheld != nil {
			_, _ = r.client.Write(withheld.http1())
			return false
		}
		if decode != nil {
			if content, err = decode(raw); err != nil {
				return false
			}
			h.remove("Content-Encoding")
			h.remove("Content-Length")
			if asChunks = strings.HasPrefix(h.line, "HTTP/1.1"); asChunks {
				h.set("Transfer-Encoding", "chunked")
			} else {
				length = unstated
			}
		}
	}
	if _, err := r.client.Write(scrub.bytes(h.bytes())); err != nil {
		return false
	}
	return sendBody(r.client, content, raw, asChunks, scrub) == nil && length != unstated
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
