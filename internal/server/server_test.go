package server

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

// publicRoutes need no credential.
var publicRoutes = []string{"GET /livez", "GET /auth/providers", "GET /auth/start/{provider}", "GET /auth/callback/{provider}", "GET /auth/login", "POST /auth/login", "POST /auth/key"}

func TestEveryRouteRefusesAMissingOrWrongCredential(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	self, _ := os.Executable()
	h, err := hub.Open(hub.Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}, slog.New(slog.DiscardHandler))
	testkit.Check(t, err)
	defer h.Close()
	s, err := Listen(h, Listening{Address: "127.0.0.1:0"})
	testkit.Check(t, err)
	defer s.listener.Close()
	good, wrong, sent := team.NewToken(), team.NewToken(), 0
	testkit.Check(t, h.Team.GrantOperator(t.Context(), team.Grant{Kind: team.APIKey, Token: good, Name: "test"}, false))
	desk, err := h.Desk(t.Context(), "")
	testkit.Check(t, err)
	routes := slices.Concat(h.Routes(), desk.Routes())
	try := func(method, url, token string) int {
		r := httptest.NewRequest(method, url, nil)
		if sent++; token != "" {
			for _, header := range []string{"X-API-Key", "X-Access-Token", "E2B-Traffic-Access-Token", hub.SessionHeader} {
				r.Header.Set(header, token)
			}
			r.AddCookie(&http.Cookie{Name: hub.SessionCookie, Value: token})
			r.URL.RawQuery = "token=" + token + "&path=x&signature=v1_" + token
		}
		if token == good {
			r.Header.Del(hub.SessionHeader)
		}
		r.RemoteAddr = fmt.Sprintf("10.0.%d.%d:1", sent/256, sent%256) // so that it is no flood
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		return w.Code
	}
	if status := try("GET", "http://localhost/healthz", good); status != http.StatusOK || len(routes) < 50 {
		t.Fatalf("a good key gave %d, among %d routes", status, len(routes))
	}
	for _, ofE2B := range []string{"POST /v2/sandboxes", "POST /execute", "GET /contexts", "GET /files"} {
		if !slices.ContainsFunc(routes, func(route hub.Route) bool { return route.Pattern == ofE2B }) {
			t.Errorf("%s is not among the routes", ofE2B)
		}
	}
	for _, route := range append(routes, hub.Route{Pattern: "/no/such/route"}) {
		if slices.Contains(publicRoutes, route.Pattern) {
			continue
		}
		method, path, hasMethod := strings.Cut(route.Pattern, " ")
		if !hasMethod {
			method, path = "POST", method
		}
		url := "http://localhost" + regexp.MustCompile(`\{[^}]*\}`).ReplaceAllString(strings.TrimSuffix(path, "{$}"), "1")
		if route.Match != nil {
			method, url = "GET", "http://8000-box."+h.PreviewDomain+"/"
			if !route.Match(httptest.NewRequest(method, url, nil)) {
				t.Errorf("this test cannot reach %s", route.Pattern)
			}
		}
		for _, token := range []string{"", wrong} {
			if status := try(method, url, token); status != http.StatusUnauthorized {
				t.Errorf("%s gave %d for the credential %q", route.Pattern, status, token)
			}
		}
	}
}
