// Package signin lets a company's people in through its own identity provider, to the dashboard and to `hutch login`.
//
// A provider is asked only at a sign-in: one who is removed there keeps their sessions and keys until they are offboarded.
// TestBadAnswersOfAProviderLetNobodyIn checks the refusals.
package signin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/server/web"
)

// maxBody bounds a form, or a proof.
const maxBody = 4 << 10

type service struct {
	*hub.Hub
	providers Providers
	// key seals attempts, and is the same on every replica.
	key []byte
}

// Mount adds its routes, which are all beneath /auth/ and need no credential. It asks no provider anything yet.
func Mount(h *hub.Hub, providers Providers) error {
	for _, p := range providers {
		if _, err := team.GetOrg(h.Closing, h.DB, p.Org); hint.Is(err, hint.NotFound) {
			return hint.Wrap(fmt.Errorf("the provider %s is for the organisation %.60q, and there is none", p.ID, p.Org), "make it first: hutchd org add NAME --owner EMAIL")
		} else if err != nil {
			return err
		}
	}
	key, err := h.Keyring.Secret(h.Closing, "sign-in")
	if err != nil {
		return err
	}
	s := &service{h, providers, key}
	h.Team.IsReserved = providers.isReserved
	s.handle("GET /auth/start/{provider}", s.start, refusePage)
	s.handle("GET /auth/callback/{provider}", s.callback, refusePage)
	s.handle("GET /auth/login", s.chooseForLogin, refusePage)
	s.handle("POST /auth/login", s.answerLogin, refusePage)
	s.handle("POST /auth/key", s.makeKey, hub.WriteProblem)
	s.handle("GET /auth/providers", func(w http.ResponseWriter, _ *http.Request) error {
		ids := []string{}
		for _, p := range providers {
			ids = append(ids, p.ID)
		}
		return sendJSON(w, ids)
	}, hub.WriteProblem)
	return nil
}

func (s *service) handle(pattern string, do func(http.ResponseWriter, *http.Request) error, refuse func(http.ResponseWriter, *http.Request, int, error)) {
	s.Handle(hub.Route{Pattern: pattern, Authenticate: hub.Anybody, MaxBody: maxBody, Refuse: refuse, Handler: func(w http.ResponseWriter, r *http.Request) {
		if s.Floods(r) {
			w.Header().Set("Retry-After", "1")
			refuse(w, r, http.StatusTooManyRequests, hint.Wrap(errors.New("too many requests have come from your address"), "try again in a moment"))
			return
		}
		err := do(w, r)
		if err == nil {
			return
		}
		status, cause := hub.StatusOf(err), ""
		if own, is := errors.AsType[*refusal](err); is {
			status, cause = own.status, own.cause
		} else if status == http.StatusInternalServerError {
			cause, err = err.Error(), hint.Wrap(errors.New("the server has failed"), seeLog)
		}
		s.Log.Warn("signin.refused", "route", pattern, "provider", fmt.Sprintf("%.40s", r.PathValue("provider")), "reason", err.Error(), "cause", s.providers.mask(cause))
		refuse(w, r, status, err)
	}})
}

// refusal has a status of its own. Its cause may name what is inside the company, so only the log gets that.
type refusal struct {
	status int
	text   string
	cause  string
}

func (r *refusal) Error() string { return r.text }

const (
	again  = "sign in again"
	seeLog = "try again; if it goes on, the operator finds the cause in hutchd's log"
)

func refuse(status int, text, next string) error {
	return hint.Wrap(&refusal{status: status, text: text}, next)
}

// unreachable is for a provider that has not answered as it should.
func unreachable(cause error) error {
	return hint.Wrap(&refusal{http.StatusBadGateway, "the identity provider gave no usable answer", cause.Error()}, seeLog)
}

// unproven is for a code or a token that is not good.
func unproven(text string, cause error) error {
	return hint.Wrap(&refusal{http.StatusUnauthorized, text, cause.Error()}, seeLog)
}

func badCode(cause error) error {
	return unproven("the identity provider refused the code, or this server's secret", cause)
}

// otherTenant logs the id, which is also how an operator can learn their own.
func otherTenant(id string) error {
	return hint.Wrap(&refusal{http.StatusForbidden, "that account is not of this company", fmt.Sprintf("its tenant is %q", id)}, "sign in with your company's account")
}

func refusePage(w http.ResponseWriter, _ *http.Request, status int, err error) {
	door := web.Door{Title: "That did not work", Links: []web.Link{{Label: "Back to hutch", URL: "/"}}}
	for _, line := range append([]string{err.Error()}, hint.Of(err)...) {
		door.Lines = append(door.Lines, strings.ToUpper(line[:1])+line[1:]+".")
	}
	door.Send(w, status)
}

func sendJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only if the caller has gone
	return nil
}
