// Package e2b serves E2B's control API and the routes of its code interpreter, on hutch's sandboxes.
//
// A deadline holds across a restart of the server, and no token is stored. A snapshot or a fork has files, and
// no processes. e2e/e2b_test.go checks this with E2B's own clients.
package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/e2b/envd"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/wire"
)

type server struct {
	*hub.Hub
	// key is what tokens are derived from.
	key []byte
	// logged has the notices that the log has had.
	logged sync.Map

	mu    sync.Mutex
	boxes map[string]*box
}

// Mount gives each desk the routes.
func Mount(front *hub.Hub) error {
	key, err := front.Keyring.Secret(front.Closing, "e2b")
	front.LocateByToken((&server{Hub: front, key: key}).locate)
	front.AtEachDesk(func(desk *hub.Hub) error { return mount(desk, key) })
	return err
}

// mount also takes up the deadlines that an earlier server has left.
func mount(h *hub.Hub, key []byte) error {
	s := &server{Hub: h, key: key, boxes: map[string]*box{}}
	if err := s.load(); err != nil {
		return hint.Wrap(fmt.Errorf("read the sandboxes of E2B's API: %w", err), "restore the database from a backup; `hutch ls` still has them")
	}
	h.PreviewToken, h.PreviewAllowed = s.previewToken, s.previewAllowed
	for pattern, do := range map[string]handler{
		"POST /sandboxes":                 s.create,
		"POST /v2/sandboxes":              s.create,
		"GET /sandboxes":                  s.list,
		"GET /v2/sandboxes":               s.list,
		"GET /sandboxes/{id}":             s.info,
		"GET /sandboxes/{id}/metrics":     s.metrics,
		"DELETE /sandboxes/{id}":          s.inTurn(s.kill),
		"POST /sandboxes/{id}/connect":    withBody(s, s.connect),
		"POST /v2/sandboxes/{id}/connect": withBody(s, s.connect),
		"POST /sandboxes/{id}/resume":     withBody(s, s.connect),
		"POST /sandboxes/{id}/timeout":    withBody(s, s.setTimeout),
		"POST /sandboxes/{id}/pause":      withBody(s, s.pause),
		"PUT /sandboxes/{id}/network":     withBody(s, s.setNetwork),
		"POST /sandboxes/{id}/fork":       withBody(s, s.fork),
		"POST /sandboxes/{id}/snapshots":  s.snapshot,
		"GET /snapshots":                  s.listSnapshots,
		"DELETE /templates/{id}":          s.deleteSnapshot,
	} {
		s.handle(hub.Route{Pattern: pattern, Authenticate: s.ByKey, Refuse: refuse}, do)
	}
	s.mountUnsupported()
	s.mountInterpreter()
	envd.Mount(h, s)
	return nil
}

func (s *server) mountUnsupported() {
	for next, patterns := range map[string][]string{
		"a template is an image: `hutch image build` or `hutch image pull` makes one": {"/templates", "/templates/", "DELETE /templates/tags", "/v2/templates", "/v2/templates/", "/v3/templates"},
		"keep the files in a paused sandbox, or in a snapshot":                        {"/volumes", "/volumes/", "/volumecontent/"},
		"use hutch's own, at /v1/secrets":                                             {"/secrets", "/secrets/"},
		"docs/e2b.md lists what is served":                                            {"/sandboxes", "/sandboxes/", "GET /sandboxes/metrics", "/v2/sandboxes", "/v2/sandboxes/"},
	} {
		for _, pattern := range patterns {
			s.handle(hub.Route{Pattern: pattern, Authenticate: s.ByKey, Refuse: refuse}, func(_ http.ResponseWriter, r *http.Request) error {
				return unsupported(fmt.Sprintf("%.20s %.200s", r.Method, r.URL.Path), next)
			})
		}
	}
}

// A handler that returns nil without an answer has answered 204. One that has begun an answer may not return an error.
type handler func(http.ResponseWriter, *http.Request) error

func (s *server) handle(route hub.Route, do handler) {
	route.Handler = func(w http.ResponseWriter, r *http.Request) {
		if err := do(w, r); err != nil {
			route.Refuse(w, r, hub.StatusOf(err), err)
		} else {
			w.WriteHeader(http.StatusNoContent) // the hub drops a second status
		}
	}
	s.Handle(route)
}

// inTurn gives a handler the sandbox that its path names, which nothing else changes meanwhile.
func (s *server) inTurn(do func(http.ResponseWriter, *http.Request, *box) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		b, err := s.take(r.PathValue("id"))
		if err != nil {
			return err
		}
		defer b.turn.Unlock()
		return do(w, r, b)
	}
}

// withBody is inTurn after the body has come, so that a slow caller holds up no deadline.
func withBody[T any](s *server, do func(http.ResponseWriter, *http.Request, *box, T) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := read[T](r)
		if err != nil {
			return err
		}
		return s.inTurn(func(w http.ResponseWriter, r *http.Request, b *box) error { return do(w, r, b, body) })(w, r)
	}
}

// read takes an empty body for an empty object.
func read[T any](r *http.Request) (body T, err error) {
	data, err := io.ReadAll(r.Body)
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, &body)
	}
	if err != nil {
		return body, hint.Wrap(fmt.Errorf("read the body: %w", err), "send one JSON object, as E2B's clients do")
	}
	return body, nil
}

type object = map[string]any

func reply(w http.ResponseWriter, status int, body any) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone needs none
	return nil
}

// problem has a number for a code, which clients branch on.
func problem(status int, err error) object {
	return object{"code": status, "message": strings.Join(append([]string{err.Error()}, hutch.Hints(err)...), "; ")}
}

func refuse(w http.ResponseWriter, _ *http.Request, status int, err error) {
	_ = reply(w, status, problem(status, err))
}

func invalid(next, format string, args ...any) error {
	return hint.Wrap(fmt.Errorf(format, args...), next)
}

func unsupported(what, next string) error {
	return hint.Because(hint.Unsupported, errors.New("hutchd does not support "+what), next)
}

// notify also logs a notice, once, since E2B's clients show no header.
func (s *server) notify(w http.ResponseWriter, notice string) {
	w.Header().Add(wire.NoticeHeader, url.PathEscape(notice))
	if _, again := s.logged.LoadOrStore(notice, true); !again {
		s.Log.Warn("notice", "text", notice)
	}
}
