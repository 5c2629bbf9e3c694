package envd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
)

// fault is an error as the Connect protocol has it, with the status for a reply that is no stream.
type fault struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	status  int
}

func (f *fault) Error() string { return f.Message }

// codes holds Connect's for each status.
var codes = map[int]string{
	http.StatusBadRequest: "invalid_argument", http.StatusUnauthorized: "unauthenticated", http.StatusForbidden: "permission_denied",
	http.StatusNotFound: "not_found", http.StatusConflict: "already_exists", http.StatusPreconditionFailed: "failed_precondition",
	http.StatusRequestEntityTooLarge: "resource_exhausted", http.StatusTooManyRequests: "resource_exhausted", http.StatusInsufficientStorage: "resource_exhausted",
	http.StatusUnsupportedMediaType: "unimplemented", http.StatusNotImplemented: "unimplemented",
	http.StatusBadGateway: "unavailable", http.StatusServiceUnavailable: "unavailable", http.StatusGatewayTimeout: "deadline_exceeded",
}

func faultf(status int, format string, args ...any) *fault {
	return &fault{cmp.Or(codes[status], "internal"), fmt.Sprintf(format, args...), status}
}

func invalid(format string, args ...any) *fault {
	return faultf(http.StatusBadRequest, format, args...)
}

// faultOf words an error of a handler's. Whatever has failed, that the sandbox has gone says more.
func (s *server) faultOf(ctx context.Context, err error) *fault {
	if _, found := s.find(sandboxID(ctx)); !found || errors.Is(err, ErrGone) {
		return faultf(http.StatusBadGateway, "%v", ErrGone)
	}
	if f, is := errors.AsType[*fault](err); is {
		return f
	}
	status := hub.StatusOf(err)
	switch reason, _ := hutch.Reason(err); {
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusGatewayTimeout
	case s.Closing.Err() != nil:
		status = http.StatusServiceUnavailable
	case reason == hutch.ReasonTooLarge:
		status = http.StatusInsufficientStorage
	case reason == "" && strings.HasPrefix(err.Error(), "there is no account "): // the guest gives this no reason
		status = http.StatusUnauthorized
	}
	return faultf(status, "%s", strings.Join(append([]string{err.Error()}, hutch.Hints(err)...), "; "))
}

// writePlain answers as a proxy before E2B's own server would: its clients take a number for a code on every route.
func writePlain(w http.ResponseWriter, status int, message string) {
	writeJSON(w, status, object{"code": status, "message": message})
}

type object = map[string]any

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone needs none
}
