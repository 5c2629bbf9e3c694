package signin

import (
	"fmt"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/wire"
)

func (s *site) redeem(code, verifier string) reply {
	return s.send(httptest.NewRequest("POST", "https://hutch.test/auth/key", strings.NewReader(fmt.Sprintf(`{"code": %q, "verifier": %q}`, code, verifier))))
}

func TestEachStepOfALoginIsGoodOnce(t *testing.T) {
	s := newSite(t, newMock(t).keys()+"domains = ['acme.test']")
	asked := "challenge=" + wire.Challenge("verifier") + "&machine=laptop&port=4000"
	for _, bad := range [][2]string{{"=4000", "=80"}, {"=4000", "=4000@else.test"}, {"laptop", "say+yes"}, {"challenge=", "challenge=x"}} {
		for _, path := range []string{"/auth/login?", "/auth/start/own?"} {
			s.refuses(func() reply { return s.get(path + strings.Replace(asked, bad[0], bad[1], 1)) }, "status 400", "not an address")
		}
	}
	contains(t, s.get("/auth/login?"+asked).text, "status 200", "https://hutch.test/auth/start/own?"+asked)
	offer := func() string {
		question := s.back(s.get("/auth/start/own?" + asked)).text
		contains(t, question, "laptop", "bob@acme.test")
		return regexp.MustCompile(`name="offer" value="(\w+)"`).FindStringSubmatch(question)[1]
	}
	post := func(form, from string) func() reply {
		return func() reply {
			r := httptest.NewRequest("POST", "https://hutch.test/auth/login", strings.NewReader(form))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			r.Header.Set("Sec-Fetch-Site", from)
			return s.send(r)
		}
	}
	token := offer()
	yes := asked + "&answer=yes&offer=" + token
	s.refuses(func() reply { return s.redeem(token, "verifier") }, "status 400") // the question cannot be passed over
	s.refuses(post(yes, "same-site"), "status 403", "another site")
	s.refuses(post(strings.Replace(yes, "=4000", "=4001", 1), "same-origin"), "status 400")
	s.refuses(post(yes+strings.Repeat("x", maxBody), "same-origin"), "status 413")
	back := post(yes, "same-origin")().to
	contains(t, back.String(), "http://127.0.0.1:4000/?code=")
	s.refuses(post(yes, "same-origin"), "status 400", "has been answered")

	code := back.Query().Get("code")
	s.refuses(func() reply { return s.redeem(code, "another") }, "status 400", "of another login")
	contains(t, s.redeem(code, "verifier").text, "status 200", `"org":"acme"`, `"token":"e2b_`)
	s.refuses(func() reply { return s.redeem(code, "verifier") }, "status 400", "used")

	form := asked + "&offer=" + offer()
	if back := post(form+"&answer=no", "same-origin")().to; back.RawQuery != (url.Values{"code": {""}, "state": {wire.Challenge("verifier")}}).Encode() {
		t.Errorf("a no went to %s", back)
	}
	s.refuses(post(form+"&answer=yes", "same-origin"), "status 400", "has been answered")
}
