package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/server/team"
)

const (
	// linkFor is the time for one redirect.
	linkFor = time.Minute
	maxCode = 8 << 10
)

// start sends the browser to its provider.
func (s *service) start(w http.ResponseWriter, r *http.Request) error {
	p, err := s.providers.find(r.PathValue("provider"))
	if err != nil {
		return err
	}
	a := attempt{Provider: p.ID, State: rand.Text(), Expires: time.Now().Add(attemptFor).Unix()}
	if query := r.URL.Query(); query.Has("challenge") {
		if a.Login, err = parseLogin(query); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	page, err := p.page(ctx, s.trip(a))
	if err == nil {
		http.SetCookie(w, s.seal(a))
		http.Redirect(w, r, page, http.StatusSeeOther)
	}
	return err
}

// callback is where it comes back.
func (s *service) callback(w http.ResponseWriter, r *http.Request) error {
	p, err := s.providers.find(r.PathValue("provider"))
	if err != nil {
		return err
	}
	a, err := s.attemptOf(r)
	if err != nil {
		return err
	}
	http.SetCookie(w, s.cookie("", -time.Second))
	who, err := s.identify(r, p, a)
	if err != nil {
		return err
	}
	token := rand.Text()
	grant := team.Grant{Kind: team.SignIn, Name: "dashboard", Lifetime: linkFor}
	if a.Login != nil {
		grant = a.Login.offer(token)
	} else {
		grant.Token = s.BindLink(w, token, linkFor)
	}
	member, err := s.Team.Enter(r.Context(), p.Org, who, p.mayJoin(), func(ctx context.Context, act *team.Act, m team.Member) error {
		if err := a.spend(ctx, act); err != nil {
			return err
		}
		grant.Member = m.ID
		return grant.Store(ctx, act)
	})
	if err != nil {
		return err
	} else if a.Login != nil {
		a.Login.question(member, token).Send(w, http.StatusOK)
	} else {
		http.Redirect(w, r, "/signin?token="+token, http.StatusSeeOther)
	}
	return nil
}

func (s *service) identify(r *http.Request, p provider, a attempt) (team.Identity, error) {
	query := r.URL.Query()
	code := cmp.Or(query.Get("code"), query.Get("authCode")) // DingTalk's name for it
	if query.Has("error") || code == "" {                    // WeCom says no by sending none
		said := fmt.Sprintf("%.60q", cmp.Or(query.Get("error"), "no code"))
		if more := query.Get("error_description"); more != "" {
			said += fmt.Sprintf(", %.300q", more)
		}
		return team.Identity{}, refuse(http.StatusForbidden, "the identity provider did not let you in: "+said, again+", or ask its admin")
	} else if len(code) > maxCode {
		return team.Identity{}, refuse(http.StatusBadRequest, "the code is too long", again)
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	return p.identify(ctx, s.trip(a), code)
}
