package hub

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"sync"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/wire"
)

const (
	// maxNotices bounds those in a response's headers.
	maxNotices = 20
	// writePiece is how much a caller must read within a response's patience.
	writePiece = 256 << 10
)

// response notes what the log needs, and carries the notices.
type response struct {
	http.ResponseWriter
	route  string
	caller Caller
	// patience is how long a write may wait, or 0 for ever.
	patience time.Duration
	// desk is nil at the front. forwarded means that the request has come from another replica.
	desk      *Hub
	forwarded bool
	// settle, if set, comes before a success is told, which it can turn into a refusal. unsettled is its error.
	settle    func() error
	unsettled error

	mu      sync.Mutex
	status  int
	notices []string
}

type responseKey struct{}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	w.WriteHeader(http.StatusOK)
	w.setDeadline()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.mu.Lock()
	w.status, w.patience = http.StatusSwitchingProtocols, 0
	w.mu.Unlock()
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *response) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.status != 0 {
		return
	}
	if w.settle != nil && status >= http.StatusOK && status < http.StatusMultipleChoices {
		if w.unsettled = w.settle(); w.unsettled != nil {
			w.status = StatusOf(w.unsettled)
			w.Header().Del("Content-Length")
			WriteProblem(w.ResponseWriter, nil, w.status, w.unsettled)
			return
		}
	}
	for _, notice := range w.notices {
		w.Header().Add(wire.NoticeHeader, url.PathEscape(fmt.Sprintf("%.1000s", notice)))
	}
	if w.ResponseWriter.WriteHeader(status); status >= http.StatusOK {
		w.status = status
	}
}

func (w *response) Write(data []byte) (written int, err error) {
	if w.WriteHeader(http.StatusOK); w.unsettled != nil {
		return len(data), nil
	}
	for written < len(data) && err == nil {
		var n int
		w.setDeadline()
		n, err = w.ResponseWriter.Write(data[written:min(written+writePiece, len(data))])
		written += n
	}
	return written, err
}

// setDeadline comes before each write, so one that passes between two does no harm.
func (w *response) setDeadline() {
	if w.patience > 0 {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(w.patience))
	}
}

// CallerOf returns who a handler's request is from.
func CallerOf(ctx context.Context) Caller {
	if w, is := ctx.Value(responseKey{}).(*response); is {
		return w.caller
	}
	return Caller{}
}

// For returns the Client, with its notices going to the response of a handler's request.
func (h *Hub) For(ctx context.Context) *hutch.Client {
	w, is := ctx.Value(responseKey{}).(*response)
	if !is {
		return h.Client
	}
	return h.In(ctx).Client.Notifying(func(notice string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.notices) < maxNotices {
			w.notices = append(w.notices, notice)
		}
	})
}

// UntilClosing returns a context for a stream, which must not hold a shutdown up.
func (h *Hub) UntilClosing(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(h.Front.Closing, func() { cancel(errors.New("the server is shutting down")) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// StatusOf picks one for an error of package hutch. One with a next step is the caller's to mend.
func StatusOf(err error) int {
	if _, is := errors.AsType[*http.MaxBytesError](err); is {
		return http.StatusRequestEntityTooLarge
	}
	switch reason, _ := hutch.Reason(err); {
	case reason == hint.NotFound || reason == hint.NoFile:
		return http.StatusNotFound
	case reason == hint.Denied:
		return http.StatusForbidden
	case reason == hint.Busy:
		return http.StatusTooManyRequests
	case reason == hint.TooLarge:
		return http.StatusRequestEntityTooLarge
	case reason == hint.Unsupported:
		return http.StatusNotImplemented
	case reason == hint.Unavailable:
		return http.StatusServiceUnavailable
	case reason == hint.WrongType:
		return http.StatusBadRequest
	case reason != "":
		return http.StatusConflict
	case len(hutch.Hints(err)) > 0 || errors.Is(err, context.Canceled) || errors.Is(err, exec.ErrNotFound):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

// ProblemOf describes an error.
func ProblemOf(status int, err error) wire.Problem {
	reason, paths := hutch.Reason(err)
	usual := map[int]string{http.StatusNotFound: hint.NotFound, http.StatusForbidden: hint.Denied, http.StatusRequestEntityTooLarge: hint.TooLarge, http.StatusTooManyRequests: hint.Busy}
	if reason = cmp.Or(reason, usual[status], wire.Invalid); reason == wire.Invalid && status >= http.StatusInternalServerError {
		reason = wire.Failed
	}
	return wire.Problem{Status: status, Title: http.StatusText(status), Detail: err.Error(), Reason: reason, Hints: hutch.Hints(err), Paths: paths}
}

// WriteProblem answers with an error.
func WriteProblem(w http.ResponseWriter, _ *http.Request, status int, err error) {
	if w.Header().Set("Content-Type", "application/problem+json"); status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(ProblemOf(status, err))
}
