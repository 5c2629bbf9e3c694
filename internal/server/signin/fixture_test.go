package signin

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
	"github.com/hutch/hutch/internal/wire"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

const secret = "the/secret+of=hutch"

// site is a hutchd with the organisation acme, and one provider named "own".
type site struct {
	t *testing.T
	*hub.Hub
	providers Providers
	log       *strings.Builder
	sent      int
}

func load(t *testing.T, text string) (Providers, error) {
	dir := t.TempDir()
	testkit.Write(t, dir+"/secret", secret+"\n")
	return Load(testkit.Write(t, dir+"/team.toml", text))
}

const head = "version = 1\n[[signin]]\nid = 'own'\norg = 'acme'\nsecret-file = 'secret'\n"

func newSite(t *testing.T, keys string) *site {
	t.Setenv("HOME", t.TempDir())
	providers, err := load(t, head+keys)
	testkit.Check(t, err)
	self, _ := os.Executable()
	settings := hub.Settings{Options: hutch.Options{Program: self, StateDir: t.TempDir()}}
	if os.Getenv("HUTCH_TEST_DATABASE") == "postgres" {
		settings.Database = testkit.Postgres(t)
	}
	s := openSite(t, settings, providers)
	contains(t, fmt.Sprint(Mount(s.Hub, providers)), `the organisation "acme", and there is none`)
	_, err = s.Team.MakeOrg(t.Context(), team.Server, "acme", "ada@acme.test")
	testkit.Check(t, err)
	testkit.Check(t, Mount(s.Hub, providers))
	return s
}

func openSite(t *testing.T, settings hub.Settings, providers Providers) *site {
	s := &site{t: t, providers: providers, log: &strings.Builder{}}
	var err error
	s.Hub, err = hub.Open(settings, slog.New(slog.NewJSONHandler(s.log, nil)))
	testkit.Check(t, err)
	t.Cleanup(func() { s.Close() })
	s.URL = &url.URL{Scheme: "https", Host: "hutch.test"}
	s.AnswerTo("hutch.test")
	return s
}

// reply is a response. Its text begins with the status.
type reply struct {
	text    string
	to      *url.URL
	cookies []*http.Cookie
}

func (s *site) send(r *http.Request) reply {
	s.sent++
	r.RemoteAddr = fmt.Sprintf("client-%d.test:1", s.sent) // so that it is no flood
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	to, _ := url.Parse(w.Header().Get("Location"))
	if strings.Contains(w.Body.String(), "<img") {
		s.t.Errorf("markup has come through to %s", r.URL)
	}
	_, body, isPage := strings.Cut(w.Body.String(), "<body>")
	if !isPage {
		body = w.Body.String()
	}
	return reply{fmt.Sprintf("status %d %s", w.Code, html.UnescapeString(body)), to, w.Result().Cookies()}
}

func (s *site) get(path string, cookies ...*http.Cookie) reply {
	r := httptest.NewRequest("GET", "https://hutch.test"+path, nil)
	for _, cookie := range cookies {
		r.AddCookie(cookie)
	}
	return s.send(r)
}

// back is the browser that comes from the page which it was sent to. The code is that page's query, for a mock to read.
func (s *site) back(began reply) reply {
	return s.get("/auth/callback/own?"+url.Values{"state": {began.to.Query().Get("state")}, "code": {began.to.RawQuery}}.Encode(), began.cookies...)
}

func (s *site) signIn() reply { return s.back(s.get("/auth/start/own")) }

// admitted returns the member whose link a reply leads to.
func (s *site) admitted(r reply) team.Member {
	s.t.Helper()
	link := &http.Request{URL: r.to, Header: http.Header{}}
	if _, _, found := s.ByLink(link); found {
		s.t.Error("the link works in another browser")
	}
	for _, cookie := range r.cookies {
		link.AddCookie(cookie)
	}
	caller, _, found := s.ByLink(link)
	if !found {
		s.t.Fatalf("nobody was let in: %s\n%s", r.text, s.log)
	}
	m, err := team.GetMember(s.t.Context(), s.DB, caller.Member)
	testkit.Check(s.t, err)
	return m
}

// refuses also requires that nothing is left of the attempt.
func (s *site) refuses(attempt func() reply, parts ...string) {
	s.t.Helper()
	rows := func() (count int) {
		testkit.Check(s.t, s.DB.QueryRow(`SELECT (SELECT count(*) FROM members) + (SELECT count(*) FROM accounts) + (SELECT count(*) FROM credentials) +
			(SELECT count(*) FROM audit) + (SELECT count(*) FROM spent_states)`).Scan(&count))
		return count
	}
	before := rows()
	r := attempt()
	if contains(s.t, r.text, parts...); rows() != before {
		s.t.Errorf("the database has changed for %s", r.text)
	}
	if all := s.log.String() + r.text; strings.Contains(all, secret) || strings.Contains(all, url.QueryEscape(secret)) {
		s.t.Errorf("the secret is in %s", all)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

var signingKeys = sync.OnceValue(func() (keys [2]*rsa.PrivateKey) {
	for i := range keys {
		keys[i], _ = rsa.GenerateKey(rand.Reader, 2048)
	}
	return keys
})

// mock is an OpenID provider that says what it is told to, and takes a code any number of times.
type mock struct {
	url string
	// token is laid over a good one's claims, of which a nil removes one.
	token, userinfo claims
	// forged has it sign with a key that it has not published.
	forged bool
	// broken has the handlers that take the place of its own.
	broken map[string]http.HandlerFunc
}

func answer(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// breaking guards a mock's broken: a handler that hangs up gives no answer to order the next change after.
var breaking sync.Mutex

func newMock(t *testing.T) *mock {
	m := &mock{}
	m.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		breaking.Lock()
		broken := m.broken[r.URL.Path]
		breaking.Unlock()
		switch path := r.URL.Path; {
		case broken != nil:
			broken(w, r)
		case path == "/token":
			m.issue(w, r)
		case path == "/keys":
			answer(w, 200, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: signingKeys()[0].Public()}}})
		case path == "/userinfo":
			answer(w, 200, over(claims{"sub": "bob"}, m.userinfo))
		default:
			answer(w, 200, claims{"issuer": m.url, "authorization_endpoint": m.url + "/page", "token_endpoint": m.url + "/token", "jwks_uri": m.url + "/keys", "userinfo_endpoint": m.url + "/userinfo"})
		}
	})
	return m
}

func (m *mock) keys() string { return fmt.Sprintf("issuer = %q\nclient-id = 'hutch'\n", m.url) }

func over(base, changes claims) claims {
	maps.Copy(base, changes)
	maps.DeleteFunc(base, func(_ string, value any) bool { return value == nil })
	return base
}

func (m *mock) issue(w http.ResponseWriter, r *http.Request) {
	asked, _ := url.ParseQuery(r.FormValue("code"))
	if _, password, _ := r.BasicAuth(); password != url.QueryEscape(secret) || asked.Get("code_challenge") != wire.Challenge(r.FormValue("code_verifier")) ||
		asked.Get("code_challenge_method") != "S256" || r.FormValue("redirect_uri") != "https://hutch.test/auth/callback/own" {
		answer(w, 400, claims{"error": "invalid_grant", "error_description": r.Form.Encode()})
		return
	}
	payload, _ := json.Marshal(over(claims{
		"iss": m.url, "aud": "hutch", "sub": "bob", "exp": time.Now().Add(time.Minute).Unix(), "nonce": asked.Get("nonce"),
		"email": "bob@acme.test", "email_verified": true, "groups": []string{"all", "staff"},
	}, m.token))
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: signingKeys()[map[bool]int{true: 1}[m.forged]]}, nil)
	signed, _ := signer.Sign(payload)
	token, _ := signed.CompactSerialize()
	answer(w, 200, claims{"access_token": "access", "token_type": "Bearer", "id_token": token})
}

func says(status int, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

func hangsUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
