package gate

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch/hutch/internal/secret"

	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// exchange is one request that awaits its reply.
type exchange struct {
	*admitted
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
	// mediating is held while the client is served without the upstream, which may hang up meanwhile.
	mediating sync.Mutex
}

func (c *connection) relayHTTP1(client, upstream *peeker, encrypted bool) {
	r := &http1Relay{connection: c, client: client, upstream: upstream, encrypted: encrypted, pending: make(chan *exchange, 1), repliesEnded: make(chan struct{})}
	go func() {
		defer close(r.repliesEnded)
		r.replies()
		r.mediating.Lock()
		defer r.mediating.Unlock()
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
	if <-r.repliesEnded; len(r.pending) > 0 {
		(<-r.pending).finish(0)
	}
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
				_, err := io.Copy(r.upstream, counter{r.client, &previous.sent})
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
	var a *admitted
	var refused *answer
	if err == nil {
		length, err = h.bodyLength()
	}
	if err == nil {
		a, refused, err = r.check(h, length != 0 && length != unstated)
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

	if a.mediator != nil {
		if r.mediate(a, h, strings.Split(h.line, " ")[1], length) {
			return nil, nil
		}
		r.upstream.Close()
		return nil, io.ErrClosedPipe
	}
	x := &exchange{admitted: a, upgrade: h.list("Upgrade"), done: make(chan struct{})}
	r.pending <- x
	if _, err := r.upstream.Write(h.bytes()); err != nil || length == unstated {
		return x, err
	}
	// A host may answer before it has the whole body.
	sending := &admitted{Request: a.Request, conn: r.connection}
	r.commit(func() { r.underWay = append(r.underWay, sending) })
	defer sending.drop()
	content := newBody(r.client.buffer, length)
	if err := sendBody(r.upstream, counter{content, &a.sent}, content, length == chunked, nil); err != nil {
		_, _ = io.CopyN(io.Discard, content, maxDiscard) // so that an early answer is not lost in a reset
		return nil, err
	}
	return x, nil
}

// check judges a request, and makes its head what the upstream should get.
func (r *http1Relay) check(h *head, hasBody bool) (*admitted, *answer, error) {
	parts := strings.Split(h.line, " ")
	if len(parts) != 3 || parts[2] != "HTTP/1.1" && parts[2] != "HTTP/1.0" || !httpguts.ValidHeaderFieldName(parts[0]) {
		return nil, nil, fmt.Errorf("%w: its first line is not METHOD TARGET HTTP/1.x", errMalformed)
	}
	if parts[2] == "HTTP/1.0" && h.values("Transfer-Encoding") != nil {
		return nil, nil, fmt.Errorf("%w: HTTP/1.0 has no chunks", errMalformed)
	}
	hosts, target := h.values("Host"), parts[1]
	if !strings.HasPrefix(target, "/") && target != "*" {
		// A whole URL, or CONNECT's host and port, overrides the Host header.
		authority := target
		if _, rest, isURL := strings.Cut(target, "://"); isURL {
			authority, target, _ = strings.Cut(rest, "/")
			target = "/" + target
		}
		hosts = append(hosts, authority)
	}
	if refused := r.checkHosts(hosts...); refused != nil {
		return nil, refused, nil
	}
	if r.forwarded() && (!strings.HasPrefix(target, "/") || strings.EqualFold(parts[0], http.MethodTrace) || strings.EqualFold(parts[0], http.MethodConnect)) {
		return nil, r.refusal(KindRequest, "proxy", "the request is for the proxy, not the host", ""), nil
	}
	a, refused := r.admit(parts[0], target, h.values("Content-Type"), hasBody, r.encrypted)
	if refused != nil {
		return nil, refused, nil
	}
	for i, f := range h.fields {
		if h.fields[i].value, refused = a.swap(f.name, f.value, r.encrypted); refused != nil {
			return nil, refused, nil
		}
	}
	a.addHeaders(h.set, r.encrypted)
	if a.ruled {
		parts[1] = a.target(target)
		h.fields = slices.DeleteFunc(h.fields, func(f field) bool { return overrides(f.name) })
	}
	if r.forwarded() && a.mediator == nil {
		parts[1] = "http://" + strings.TrimSuffix(r.to.String(), ":80") + a.target(target)
		r.proxy.logIn(h)
	}
	h.line = strings.Join(parts, " ")
	// Compression would hide an echoed secret. After an upgrade to HTTP/2, its requests would be out of sight too.
	if r.scrubber() != nil {
		h.set("Accept-Encoding", "identity")
		h.remove("Sec-WebSocket-Extensions")
	}
	if upgrade := h.list("Upgrade"); a.ruled && upgrade != "websocket" || a.logged && strings.Contains(upgrade, "h2") {
		h.remove("Upgrade")
	}
	return a, nil, nil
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
	scrub, status := r.scrubber(), 0
	defer func() { x.finish(status) }()
	for {
		h, err := readHead(r.upstream.buffer)
		if err != nil {
			return false
		}
		status = h.status()
		if status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified && x.Method != http.MethodHead {
			return r.replyWithBody(x, h, scrub)
		}
		if _, err := r.client.Write(scrub.Bytes(h.bytes())); err != nil {
			return false
		}
		if status == http.StatusSwitchingProtocols && x.upgrade != "" {
			x.switched = true
			r.commit(func() { r.tunnelled = x.upgrade != "websocket" })
			close(x.done)
			frames := counter{r.upstream.buffer, &x.received}
			if scrub != nil && h.list("Upgrade") == "websocket" {
				_ = scrubWebSocket(r.client, frames, scrub)
			} else {
				_ = scrub.Copy(r.client, frames)
			}
			return false
		}
		if status >= http.StatusOK {
			return true
		}
	}
}

func (r *http1Relay) replyWithBody(x *exchange, h *head, scrub *secret.Scrubber) bool {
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
	if _, err := r.client.Write(scrub.Bytes(h.bytes())); err != nil {
		return false
	}
	if r.batch != nil {
		content = r.batch.onceLong(content)
	}
	if err = sendBody(r.client, counter{content, &x.received}, raw, asChunks, scrub); r.batch != nil {
		err = cmp.Or(err, r.batch.end())
	}
	return err == nil && length != unstated
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
