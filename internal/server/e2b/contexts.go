package e2b

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lang"
	"github.com/hutch/hutch/internal/server/e2b/envd"
	"github.com/hutch/hutch/internal/server/hub"
)

const (
	idHeader    = "E2b-Sandbox-Id"
	maxContexts = 64
	maxPath     = 4096
	// bash is E2B's name for code.Shell.
	bash = "bash"
)

// codeContext is one as clients know it. Its process starts with the first code that it is sent.
type codeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

// name is package code's for it. The standing one of a language is the one that `hutch code` uses.
func (c codeContext) name() string {
	if c.ID == c.Language {
		return code.DefaultContext
	}
	return c.ID
}

func (r record) standing(language string) codeContext {
	if r.OneAccount {
		return codeContext{language, language, "~"}
	}
	return codeContext{language, language, "/home/" + account}
}

func (r record) contexts() []codeContext {
	return append([]codeContext{r.standing(code.Python), r.standing(code.JavaScript)}, r.Contexts...)
}

func (r record) context(id string) (codeContext, error) {
	for _, c := range r.contexts() {
		if c.ID == id {
			return c, nil
		}
	}
	return codeContext{}, hint.Because(hint.NotFound, fmt.Errorf("the context %.100q was not found", id), "GET /contexts lists them")
}

func languageNamed(name string) (string, error) {
	language, err := lang.Resolve(cmp.Or(strings.TrimSpace(name), code.Python), "")
	if err != nil {
		return "", unsupported(fmt.Sprintf("the language %.40q", name), "choose python, javascript, typescript or bash")
	}
	if language == code.Shell {
		language = bash
	}
	return language, nil
}

func (s *server) mountInterpreter() {
	s.inside(hub.Route{Pattern: "POST /execute", Authenticate: s.byAccessToken, MaxBody: code.MaxCode}, s.execute)
	for pattern, do := range map[string]func(http.ResponseWriter, *http.Request, record) error{
		"GET /contexts": func(w http.ResponseWriter, _ *http.Request, r record) error {
			return reply(w, http.StatusOK, r.contexts())
		},
		"POST /contexts":              s.createContext,
		"POST /contexts/{id}/restart": s.restartContext,
		"DELETE /contexts/{id}":       s.removeContext,
	} {
		s.inside(hub.Route{Pattern: pattern, Authenticate: s.byEitherToken}, do)
	}
}

// inside adds a route for the sandbox that a header names.
func (s *server) inside(route hub.Route, do func(http.ResponseWriter, *http.Request, record) error) {
	route.Refuse = func(w http.ResponseWriter, request *http.Request, status int, err error) {
		// A killed sandbox has no token left to check, and clients take only a 502 for its end.
		if id := request.Header.Get(idHeader); errors.Is(err, envd.ErrGone) || id != "" && !s.box(id).record().isSandbox() {
			status, err = http.StatusBadGateway, envd.ErrGone
		} else if status == http.StatusUnauthorized {
			err = invalid("connect to the sandbox again for it", "the sandbox's token is missing or wrong")
		}
		refuse(w, request, status, err)
	}
	s.handle(route, func(w http.ResponseWriter, request *http.Request) error {
		r, err := s.use(request.Context(), request.Header.Get(idHeader))
		if err != nil {
			return err
		}
		// A request that outlasted a pause would wake the sandbox, which has no deadline then.
		ctx, release := s.untilPaused(request.Context(), r.ID)
		defer release()
		err = do(w, request.WithContext(ctx), r)
		if err != nil && s.box(r.ID).record().State != running {
			return envd.ErrGone
		}
		return err
	})
}

func (s *server) byToken(request *http.Request, header string, token func(record) string) (hub.Caller, bool) {
	r := s.box(request.Header.Get(idHeader)).record()
	return hub.Caller{Name: "e2b sandbox " + r.ID}, r.isSandbox() && subtle.ConstantTimeCompare([]byte(request.Header.Get(header)), []byte(token(r))) == 1
}

func (s *server) byAccessToken(request *http.Request) (hub.Caller, bool) {
	return s.byToken(request, "X-Access-Token", s.accessToken)
}

// byEitherToken also takes the traffic token, which is all that clients send about contexts.
func (s *server) byEitherToken(request *http.Request) (hub.Caller, bool) {
	if caller, known := s.byToken(request, "E2B-Traffic-Access-Token", s.trafficToken); known {
		return caller, true
	}
	return s.byAccessToken(request)
}

func (s *server) editContexts(id string, edit func([]codeContext) []codeContext) error {
	b, err := s.take(id)
	if err != nil {
		return err
	}
	defer b.turn.Unlock()
	r := b.record()
	if r.Contexts = edit(slices.Clone(r.Contexts)); len(r.Contexts) > maxContexts {
		return hint.Because(hint.Busy, fmt.Errorf("the sandbox has %d contexts, which is its limit", maxContexts), "remove some")
	}
	return s.save(b, r)
}

func (s *server) createContext(w http.ResponseWriter, request *http.Request, r record) error {
	c, err := read[codeContext](request)
	if err != nil {
		return err
	}
	if c.Language, err = languageNamed(c.Language); err != nil {
		return err
	}
	if len(c.Cwd) > maxPath {
		return invalid("choose a shorter one", "the cwd is over %d bytes", maxPath)
	}
	if home := r.standing(c.Language).Cwd; !path.IsAbs(c.Cwd) && !strings.HasPrefix(c.Cwd, "~") {
		c.Cwd = path.Join(home, c.Cwd)
	}
	if err := request.Context().Err(); err != nil {
		return err
	}
	info, err := s.Client.Files(r.ID).Stat(request.Context(), c.Cwd)
	if hint.Is(err, hint.NoFile) || err == nil && info.Type != "dir" {
		return invalid("make it first", "the sandbox has no folder %.200q", c.Cwd)
	} else if err != nil {
		return err
	}
	c.ID = newID("")
	if err := s.editContexts(r.ID, func(all []codeContext) []codeContext { return append(all, c) }); err != nil {
		return err
	}
	return reply(w, http.StatusOK, c)
}

func (s *server) restartContext(_ http.ResponseWriter, request *http.Request, r record) error {
	c, err := r.context(request.PathValue("id"))
	if err != nil {
		return err
	}
	return code.New(s.Client, r.ID).Restart(request.Context(), c.Language, c.name())
}

// removeContext only restarts a standing one.
func (s *server) removeContext(w http.ResponseWriter, request *http.Request, r record) error {
	if err := s.restartContext(w, request, r); err != nil {
		return err
	}
	return s.editContexts(r.ID, func(all []codeContext) []codeContext {
		return slices.DeleteFunc(all, func(c codeContext) bool { return c.ID == request.PathValue("id") })
	})
}
