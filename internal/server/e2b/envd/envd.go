// Package envd serves what E2B's clients send to one sandbox: commands, terminals, files and watches.
package envd

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
)

// Box is a sandbox that E2B's clients may use.
type Box struct {
	// ID is what clients know it by, if that is not its Name.
	ID string
	// Name is hutch's name for it, and Token what a client must send as X-Access-Token.
	Name, Token string
	// Env holds NAME=VALUE, and is laid under each command's.
	Env         []string
	DefaultUser string
	// OneAccount means that its wall has only one, which "user" and DefaultUser then name.
	OneAccount bool
}

// ErrGone means that a sandbox has been killed or paused.
var ErrGone = errors.New("the sandbox was not found")

// Boxes finds them by the id that clients know.
type Boxes interface {
	// Find is cheap, and wakes nothing. It is asked before the caller is known.
	Find(id string) (Box, bool)
	// Use is asked for each request that is authenticated. It may return ErrGone.
	Use(ctx context.Context, id string) (Box, error)
	// All lists them, since a signed URL names none.
	All() []Box
}

const (
	idHeader = "E2b-Sandbox-Id"
	// callerPrefix comes before a sandbox's id in the name of whoever has its token.
	callerPrefix = "e2b sandbox "
	// usualUser is who a sandbox's commands run as, unless they name another.
	usualUser = "user"
	maxUser   = 200
)

type server struct {
	*hub.Hub
	boxes    Boxes
	watchers watchers
}

// Mount adds the routes.
func Mount(h *hub.Hub, boxes Boxes) {
	s := &server{Hub: h, boxes: boxes, watchers: watchers{byID: map[string]*watcher{}}}
	s.mountProcesses()
	s.mountFilesystem()
	s.mountWatches()
	s.mountTransfers()
	s.plain(hub.Route{Pattern: "GET /health"}, func(w http.ResponseWriter, _ *http.Request, _ visit) error {
		w.WriteHeader(http.StatusNoContent)
		return nil
	})
	for _, pattern := range []string{"GET /envs", "POST /files/compose"} {
		s.plain(hub.Route{Pattern: pattern}, func(http.ResponseWriter, *http.Request, visit) error {
			return hint.Because(hint.Unsupported, errors.New("hutchd does not serve "+pattern), "run a command instead")
		})
	}
}

// plain adds a route that is no RPC. Once do has begun an answer, it may not return an error.
func (s *server) plain(route hub.Route, do func(http.ResponseWriter, *http.Request, visit) error) {
	if route.Authenticate == nil {
		route.Authenticate = s.byToken
	}
	route.Refuse = s.refuse
	route.Handler = func(w http.ResponseWriter, r *http.Request) {
		v, err := s.visit(r.Context(), r.URL.Query().Get("username"))
		if err == nil {
			err = do(w, r, v)
		}
		if err != nil {
			f := s.faultOf(r.Context(), err)
			writePlain(w, f.status, f.Message)
		}
	}
	s.Handle(route)
}

func (s *server) byToken(r *http.Request) (hub.Caller, bool) {
	id := r.Header.Get(idHeader)
	box, found := s.find(id)
	return hub.Caller{Name: callerPrefix + id}, found && box.Token != "" && same(r.Header.Get("X-Access-Token"), box.Token)
}

func (s *server) find(id string) (Box, bool) {
	if id == "" || len(id) > 200 {
		return Box{}, false
	}
	return s.boxes.Find(id)
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// sandboxID returns the one that a handler's request has been authenticated for.
func sandboxID(ctx context.Context) string {
	return strings.TrimPrefix(hub.CallerOf(ctx).Name, callerPrefix)
}

// refuse words what the hub turns away. A killed sandbox has no token left to check, and clients take only a 502 for its end.
func (s *server) refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	id := r.Header.Get(idHeader)
	switch _, found := s.find(id); {
	case id != "" && !found:
		status, err = http.StatusBadGateway, ErrGone
	case status == http.StatusUnauthorized && hasExpired(r.URL.Query()):
		err = errors.New("signature is already expired")
	case status == http.StatusUnauthorized:
		err = errors.New("the access token or the signature is missing or wrong; connect to the sandbox again for its token")
	}
	writePlain(w, status, err.Error())
}

// visit is one request's sandbox, as the user that it has named.
type visit struct {
	Box
	// Files has the User for commands too.
	hutch.Files
}

func (s *server) visit(ctx context.Context, user string) (visit, error) {
	box, err := s.boxes.Use(ctx, sandboxID(ctx))
	if err != nil {
		return visit{}, err
	}
	v := visit{box, s.Client.Files(box.Name)}
	switch user = cmp.Or(user, box.DefaultUser, usualUser); {
	case user == usualUser, box.OneAccount && user == box.DefaultUser:
	case len(user) > maxUser:
		return v, invalid("a user's name is at most %d bytes", maxUser)
	case box.OneAccount:
		return v, hint.Because(hint.Unsupported, fmt.Errorf("this sandbox's wall has one account, so nothing can be done as %.40q", user),
			"name no user, or run hutchd where `hutch doctor` finds the native backend")
	default:
		v.User = user
	}
	return v, nil
}

// fromHome turns a client's path into hutch's, where a relative one would start at the workspace.
func fromHome(path string) string {
	if strings.HasPrefix(path, "/") || strings.HasPrefix(path+"/", "~/") {
		return path
	}
	return strings.TrimSuffix("~/"+path, "/")
}
