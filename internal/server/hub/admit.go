package hub

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

// recheckEvery is how long a stream may outlast its credential.
const recheckEvery = 5 * time.Second

// admit returns who a request is from, or why it is refused.
func (h *Hub) admit(route Route, r *http.Request) (caller Caller, status int, err error) {
	caller, known := route.Authenticate(r)
	switch {
	case known && caller.May(route.Scope):
		return caller, 0, nil
	case known && route.Scope == "":
		return caller, http.StatusForbidden, forbid("do that", "")
	case known:
		return caller, http.StatusForbidden, hint.Wrap(fmt.Errorf("this key lacks the scope %s", route.Scope), "make one that has it")
	}
	// A client that is told 401 would drop a credential that is good.
	if err := h.DB.Check(); err != nil {
		return Caller{}, http.StatusServiceUnavailable, err
	}
	if h.Floods(r) {
		return Caller{}, http.StatusTooManyRequests, errors.New("too many requests without a good credential")
	}
	return Caller{}, http.StatusUnauthorized, hint.Wrap(errors.New("the credential is missing or wrong"), "send an API key as a bearer token; `hutch login` or `hutchd key` makes one")
}

// whileGood returns a context that ends once the caller's credential has.
func (h *Hub) whileGood(ctx context.Context, caller Caller) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	watch := time.AfterFunc(recheckEvery, func() {
		for !h.Team.HasEnded(ctx, caller) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheckEvery):
			}
		}
		cancel(hint.Because(hint.Denied, errors.New("the credential has ended"), "sign in again"))
	})
	return ctx, func() {
		watch.Stop()
		cancel(nil)
	}
}

// HasFlooded is Floods for a request that may yet turn out good.
func (h *Hub) HasFlooded(r *http.Request) bool { return h.countFailures(r, 0) > maxFailures }

// Floods counts a request that has no good credential, and reports whether its address has sent too many.
func (h *Hub) Floods(r *http.Request) bool { return h.countFailures(r, 1) > maxFailures }

func (h *Hub) countFailures(r *http.Request, more int) int {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	h.failing.Lock()
	defer h.failing.Unlock()
	if now := time.Now().Unix(); now != h.second {
		h.second = now
		clear(h.failures)
	}
	h.failures[address] += more
	return h.failures[address]
}
