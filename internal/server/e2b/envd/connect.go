package envd

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/hub"
)

// The Connect protocol, as E2B's clients for JavaScript and Python both speak it: JSON, never compressed.

const (
	// maxMessage bounds one from a client.
	maxMessage = 8 << 20
	// maxUpload bounds a file, before and after gzip, and all the input of one stream.
	maxUpload = 16 << 30

	unaryType  = "application/json"
	streamType = "application/connect+json"
	// A frame of a stream begins with a byte of flags and four of length.
	frameHead = 5
	lastFrame = 2

	// usualQuiet is how long a stream is silent before a keepalive, unless the client asks for less.
	usualQuiet = 90 * time.Second
)

// call is one RPC.
type call struct {
	visit
	// ctx ends with the client, the server or the timeout, which is 0 if the client has set none.
	ctx     context.Context
	timeout time.Duration
}

// rpc adds a route. do answers a success itself, and fail an error.
func (s *server) rpc(route hub.Route, mediaType string, do func(http.ResponseWriter, *http.Request, call) error, fail func(http.ResponseWriter, *fault)) {
	route.Pattern, route.Authenticate, route.Refuse = "POST /"+route.Pattern, s.byToken, s.refuse
	route.MaxBody = cmp.Or(route.MaxBody, maxMessage+frameHead)
	route.Handler = func(w http.ResponseWriter, r *http.Request) {
		ctx, done := s.UntilClosing(r.Context())
		defer done()
		user, _, _ := r.BasicAuth()
		c, err := call{ctx: ctx}, checkCodec(r, mediaType)
		if err == nil {
			c.timeout, err = timeoutOf(r)
		}
		if err == nil {
			c.visit, err = s.visit(ctx, user)
		}
		if err != nil {
			f := s.faultOf(ctx, err)
			w.Header().Set("Connection", "close") // or it would wait for the end of a stream of input
			writePlain(w, f.status, f.Message)
			return
		}
		if c.timeout > 0 {
			var cancel func()
			c.ctx, cancel = context.WithTimeout(ctx, c.timeout)
			defer cancel()
		}
		if err := do(w, r, c); err != nil {
			fail(w, s.faultOf(ctx, cmp.Or(context.Cause(c.ctx), err)))
		}
	}
	s.Handle(route)
}

func checkCodec(r *http.Request, want string) error {
	got, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if encoding := cmp.Or(r.Header.Get("Connect-Content-Encoding"), r.Header.Get("Content-Encoding"), "identity"); got != want || encoding != "identity" {
		return faultf(http.StatusUnsupportedMediaType, "send this as %s, without compression", want)
	}
	return nil
}

func timeoutOf(r *http.Request) (time.Duration, error) {
	text := cmp.Or(r.Header.Get("Connect-Timeout-Ms"), "0")
	ms, err := strconv.ParseUint(text, 10, 64)
	if err != nil || len(text) > 10 {
		return 0, invalid("Connect-Timeout-Ms is a number of up to 10 digits")
	}
	return time.Duration(ms) * time.Millisecond, nil
}

func decode(data []byte, into any) error {
	if err := json.Unmarshal(data, into); err != nil {
		return invalid("the message is not this method's JSON: %.200s", err.Error())
	}
	return nil
}

// unreadable blames the client for a body that breaks off or is malformed.
func unreadable(err error) error {
	if err == nil {
		return nil
	} else if over, is := errors.AsType[*http.MaxBytesError](err); is {
		return faultf(http.StatusRequestEntityTooLarge, "the body is over %s", policy.FormatSize(over.Limit))
	}
	return invalid("the body cannot be read: %.200s", err.Error())
}

// unary adds a method with one message each way.
func unary[In any](s *server, method string, do func(call, In) (object, error)) {
	s.rpc(hub.Route{Pattern: method}, unaryType, func(w http.ResponseWriter, r *http.Request, c call) error {
		var in In
		data, err := io.ReadAll(r.Body)
		if err = unreadable(err); err == nil && len(data) > 0 {
			err = decode(data, &in)
		}
		if err != nil {
			return err
		}
		out, err := do(c, in)
		if err == nil {
			writeJSON(w, http.StatusOK, out)
		}
		return err
	}, func(w http.ResponseWriter, f *fault) {
		if f.status == http.StatusBadGateway {
			writePlain(w, f.status, f.Message)
		} else {
			writeJSON(w, f.status, f)
		}
	})
}

// readFrame returns io.EOF where a stream ends between two.
func readFrame(body io.Reader, into any) error {
	var head [frameHead]byte
	if _, err := io.ReadFull(body, head[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return unreadable(err)
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if head[0] != 0 {
		return invalid("a client's frame has no flags")
	} else if size > maxMessage {
		return faultf(http.StatusRequestEntityTooLarge, "a message is over %s; send it in pieces", policy.FormatSize(maxMessage))
	}
	data, err := io.ReadAll(io.LimitReader(body, size))
	if err == nil && int64(len(data)) < size {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return unreadable(err)
	}
	return decode(data, into)
}

func writeFrame(w http.ResponseWriter, flags byte, message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", streamType)
	_, err = w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...))
	return err
}

func failStream(w http.ResponseWriter, f *fault) { _ = writeFrame(w, lastFrame, object{"error": f}) }

// stream sends messages, and from the first on a keepalive whenever it has been quiet.
type stream struct {
	w         http.ResponseWriter
	keepalive object
	quiet     time.Duration

	mu    sync.Mutex
	beat  *time.Timer
	ended bool
}

func (s *stream) send(message any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return io.ErrClosedPipe
	}
	if s.beat == nil {
		s.beat = time.AfterFunc(s.quiet, func() { _ = s.send(s.keepalive) }) // a failure ends the request's context
	}
	s.beat.Reset(s.quiet)
	return cmp.Or(writeFrame(s.w, 0, message), http.NewResponseController(s.w).Flush())
}

func (s *stream) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.beat != nil {
		s.beat.Stop()
	}
}

// streaming adds a method that answers one message with many.
func streaming[In any](s *server, method string, keepalive object, do func(call, In, *stream) error) {
	s.rpc(hub.Route{Pattern: method}, streamType, func(w http.ResponseWriter, r *http.Request, c call) error {
		var in In
		if err := readFrame(r.Body, &in); errors.Is(err, io.EOF) {
			return invalid("the request has no message")
		} else if err != nil {
			return err
		}
		// Only at the body's end does net/http begin to watch for a client that hangs up.
		if extra, err := io.Copy(io.Discard, r.Body); extra > 0 || err != nil {
			return invalid("the request must end after one message")
		}
		out := &stream{w: w, keepalive: keepalive, quiet: usualQuiet}
		if seconds, _ := strconv.ParseUint(r.Header.Get("Keepalive-Ping-Interval"), 10, 16); seconds > 0 {
			out.quiet = min(time.Duration(seconds)*time.Second, usualQuiet)
		}
		err := do(c, in, out)
		if out.end(); err != nil {
			return err
		}
		return writeFrame(w, lastFrame, object{})
	}, failStream)
}
