package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

func TestBadAnswersOfAProviderLetNobodyIn(t *testing.T) {
	m := newMock(t)
	s := newSite(t, m.keys()+"domains = ['Acme.test']\ngroups = ['staff']")
	type broken = map[string]http.HandlerFunc
	const discovery, unusable = "/.well-known/openid-configuration", "no usable answer"
	for _, handler := range []http.HandlerFunc{
		hangsUp, says(200, `{"issuer": "https://other.test"}`), says(200, `{"issuer": "`+m.url+`", "authorization_endpoint": "http://plain.test"}`),
	} {
		breaking.Lock()
		m.broken = broken{discovery: handler}
		breaking.Unlock()
		s.refuses(func() reply { return s.get("/auth/start/own") }, "status 502", unusable)
	}
	for _, c := range []struct {
		mock
		status int
		text   string
	}{
		{mock{broken: broken{"/keys": hangsUp}}, 502, unusable}, // first, since keys are kept
		{mock{broken: broken{"/token": hangsUp}}, 502, unusable},
		{mock{broken: broken{"/token": says(503, "{}")}}, 502, unusable},
		{mock{broken: broken{"/token": says(400, `{"error": "invalid_client", "error_description": "`+secret+`"}`)}}, 401, "refused the code"},
		{mock{broken: broken{"/token": says(200, `{"access_token": "alone"}`)}}, 401, "not one that the identity provider has issued"},
		{mock{forged: true}, 401, "not one that the identity provider has issued"},
		{mock{token: claims{"iss": "https://other.test"}}, 401, "not one that the identity provider has issued"},
		{mock{token: claims{"exp": time.Now().Add(-time.Minute).Unix()}}, 401, "has expired"},
		{mock{token: claims{"exp": nil}}, 401, "has expired"},
		{mock{token: claims{"aud": "other"}}, 401, "for another application"},
		{mock{token: claims{"aud": []string{"hutch", "other"}}}, 401, "for another application"},
		{mock{token: claims{"azp": "other"}}, 401, "for another application"},
		{mock{token: claims{"nonce": "an earlier one"}}, 401, "of another sign-in"},
		{mock{token: claims{"nonce": nil}}, 401, "of another sign-in"},
		{mock{token: claims{"sub": nil}}, 400, "no usable account"},
		{mock{token: claims{"email_verified": false}}, 403, "not verified"},
		{mock{token: claims{"email_verified": nil}}, 403, "not verified"},
		{mock{token: claims{"email_verified": nil}, userinfo: claims{"email_verified": true}}, 403, "not verified"},
		{mock{token: claims{"email_verified": nil}, userinfo: claims{"email": "bob@home.test", "email_verified": true}}, 403, "bob@home.test"},
		{mock{token: claims{"email_verified": nil}, userinfo: claims{"sub": "eve"}}, 401, "another account"},
		{mock{token: claims{"email_verified": nil}, userinfo: claims{"name": strings.Repeat("x", maxAnswer)}}, 502, unusable},
		{mock{token: claims{"email": "<img>@sub.acme.test"}}, 403, `"<img>@sub.acme.test" is not allowed`},
		{mock{token: claims{"email": "bob@acme.test@else.test"}}, 403, "is not allowed"},
		{mock{token: claims{"groups": []string{"Staff"}}}, 403, "in no group"},
		{mock{token: claims{"groups": nil}}, 403, "in no group"},
		{mock{token: claims{"groups": nil, "_claim_names": claims{"groups": "src1"}, "_claim_sources": claims{"src1": claims{}}}}, 403, "too many groups"},
	} {
		c.url = m.url
		breaking.Lock()
		*m = c.mock
		breaking.Unlock()
		s.refuses(s.signIn, fmt.Sprint("status ", c.status), c.text)
	}
	for _, good := range []mock{
		{},
		{token: claims{"aud": []string{"hutch", "other"}, "azp": "hutch", "groups": "staff"}},
		{token: claims{"email_verified": nil, "xms_edov": true}, broken: broken{"/userinfo": hangsUp}},
		{token: claims{"email_verified": nil, "groups": nil}, userinfo: claims{"email": "bob@acme.test", "email_verified": true, "groups": []string{"staff"}}},
		{token: claims{"email": "renamed@acme.test"}}, // the subject is the account
	} {
		good.url = m.url
		*m = good
		if bob := s.admitted(s.signIn()); bob.Email != "bob@acme.test" || bob.Role != team.Ordinary {
			t.Errorf("let in as %+v", bob)
		}
	}
	m.token = claims{"sub": "the next Bob"}
	s.refuses(s.signIn, "status 409", "Another account has signed in with this email")
}

func TestStateIsGoodOnceAndOnlyInItsBrowser(t *testing.T) {
	m := newMock(t)
	s := newSite(t, m.keys()+"domains = ['acme.test']\n"+strings.NewReplacer("version = 1", "", "own", "second").Replace(head)+m.keys())
	began, other := s.get("/auth/start/own"), s.get("/auth/start/own")
	cookie, state := *began.cookies[0], began.to.Query().Get("state")
	contains(t, cookie.String(), "__Host-", "Secure", "HttpOnly", "SameSite=Lax")
	cookie.Value = strings.Split(cookie.Value, ".")[0] + "." + strings.Split(other.cookies[0].Value, ".")[1]
	key, err := s.Keyring.Secret(t.Context(), "sign-in")
	testkit.Check(t, err)
	old := (&service{Hub: s.Hub, key: key}).seal(attempt{Provider: "own", State: state, Expires: time.Now().Unix() - 1})
	const unknown = "not the sign-in that this browser"
	with := func(cookies ...*http.Cookie) func() reply {
		return func() reply { return s.back(reply{to: began.to, cookies: cookies}) }
	}
	at := func(path string) func() reply { return func() reply { return s.get(path, began.cookies...) } }
	s.refuses(with(), "status 400", unknown)
	s.refuses(with(other.cookies...), "status 400", unknown)
	s.refuses(with(&cookie), "status 400", unknown)
	s.refuses(with(old), "status 400", "taken too long")
	s.refuses(at("/auth/callback/second?code=x&state="+state), "status 400", unknown)
	s.refuses(at("/auth/callback/none?code=x&state="+state), "status 404", "no provider")
	s.refuses(at("/auth/callback/own?error=access_denied&error_description=%3Cimg%3E&state="+state), "status 403", "access_denied", "<img>")
	s.refuses(at("/auth/callback/own?state="+state+"&code="+strings.Repeat("x", maxCode+1)), "status 400", "too long")
	s.refuses(at("/auth/callback/own?state="+state+"&code="+url.QueryEscape(other.to.RawQuery)), "status 401", "refused the code") // PKCE

	replica := openSite(t, s.Settings, s.providers)
	testkit.Check(t, Mount(replica.Hub, s.providers))
	s.admitted(replica.back(began))
	s.refuses(with(began.cookies...), "status 400", "has been used")

	// Both of two that race have passed the first check.
	m.broken = map[string]http.HandlerFunc{"/token": func(w http.ResponseWriter, r *http.Request) {
		m.broken = nil
		contains(t, replica.back(other).text, "status 303")
		m.issue(w, r)
	}}
	contains(t, s.back(other).text, "status 400", "has been used")
}

func TestWithNoListOnlyThoseWhoWereAddedEnter(t *testing.T) {
	m := newMock(t)
	s := newSite(t, m.keys())
	s.refuses(s.signIn, "status 403", "not a member")
	added, err := s.Team.AddMember(t.Context(), team.Server, "acme", "bob@acme.test", team.Admin)
	testkit.Check(t, err)
	m.token = claims{"email_verified": false}
	s.refuses(s.signIn, "status 403", "not verified")
	if m.token = nil; s.admitted(s.signIn()).ID != added.ID {
		t.Error("he is not the one who was added")
	}
	_, err = s.Team.Offboard(t.Context(), team.Server, "acme", added.ID, "ada@acme.test", func(context.Context, database.Querier) error { return nil })
	testkit.Check(t, err)
	s.refuses(s.signIn, "status 403", "not a member")
}

func TestAGroupGivesNobodyAnAddress(t *testing.T) {
	m := newMock(t)
	rival := strings.NewReplacer("version = 1", "", "own", "rival", "acme", "rival").Replace(head) + m.keys() + "domains = ['rival.test']"
	s := newSite(t, m.keys()+"groups = ['staff']")
	all, err := load(t, head+m.keys()+rival)
	testkit.Check(t, err)
	s.Team.IsReserved = all.isReserved
	m.token = claims{"email": "rex@rival.test"}
	s.refuses(s.signIn, "status 409", "another organisation's")
	m.token = claims{"email": "ada@acme.test", "email_verified": false}
	if who := s.admitted(s.signIn()); who.Email != "" || who.Role != team.Ordinary {
		t.Errorf("let in as %+v", who)
	}
}

func TestGoogleMustHostTheAccount(t *testing.T) {
	for _, c := range []struct {
		domains           []string
		email, hd, result string
	}{
		{[]string{"acme.test"}, "bob@acme.test", "acme.test", "bob@acme.test <nil>"},
		{[]string{"acme.test"}, "bob@acme.test", "", "not verified"},
		{[]string{"acme.test"}, "bob@acme.test", "else.test", "not of an allowed Google Workspace"},
		{nil, "bob@acme.test", "", "not verified"},
		{nil, "bob@gmail.com", "", "bob@gmail.com <nil>"},
	} {
		who, err := claims{"sub": "1", "email": c.email, "email_verified": true, "hd": c.hd}.judge(entry{Issuer: google, Domains: c.domains})
		contains(t, fmt.Sprint(who.Email, " ", err), c.result)
	}
}

func TestAFloodAndADatabaseThatIsDownAreToldApart(t *testing.T) {
	s := newSite(t, newMock(t).keys())
	seen := map[int]bool{}
	for range 10 * 20 {
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest("GET", "https://hutch.test/auth/start/own", nil))
		seen[w.Code] = true
	}
	if len(seen) != 2 || !seen[http.StatusSeeOther] || !seen[http.StatusTooManyRequests] {
		t.Errorf("the statuses were %v", seen)
	}
	began := s.get("/auth/start/own")
	s.DB.Close()
	contains(t, s.back(began).text, "status 503", "database does not answer")
	contains(t, s.redeem("code", "verifier").text, "status 503")
}
