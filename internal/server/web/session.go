package web

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

// sessionFor is how long a browser stays signed in.
const sessionFor = 14 * 24 * time.Hour

func (d *web) mountSessions() {
	// A GET spends nothing, since chat programs and browsers fetch links ahead.
	d.Handle(hub.Route{Pattern: "GET /signin", Scope: team.Read, Refuse: d.refusePage,
		Authenticate: func(r *http.Request) (hub.Caller, bool) {
			if caller, known := d.byLink(r); known {
				return caller, true
			}
			return d.byCookie(r)
		},
		Handler: func(w http.ResponseWriter, r *http.Request) {
			if _, known := d.byLink(r); known {
				door := d.door()
				door.script = read("pages/signin.js")
				door.Send(w, http.StatusOK)
			} else if r.URL.Query().Has("token") {
				http.Redirect(w, r, "/", http.StatusSeeOther)
			} else {
				d.door().Send(w, http.StatusOK) // for a browser that has lost the session's other half
			}
		}})
	d.Handle(hub.Route{Pattern: "POST /signin", Scope: team.Read, Handler: answer(d.signIn), Authenticate: func(r *http.Request) (hub.Caller, bool) {
		caller, known := d.byLink(r)
		return caller, known && cmp.Or(r.Header.Get("Sec-Fetch-Site"), "same-origin") == "same-origin"
	}})
	d.Handle(hub.Route{Pattern: "POST /signout", Scope: team.Read, Authenticate: d.ByKeyOrSession, Handler: answer(d.signOut)})
}

func (d *web) byLink(r *http.Request) (hub.Caller, bool) {
	caller, _, found := d.ByLink(r)
	return caller, found
}

func (d *web) byCookie(r *http.Request) (hub.Caller, bool) {
	return d.Team.Find(team.PageSession, cookieOf(r))
}

func cookieOf(r *http.Request) string {
	if cookie, err := r.Cookie(hub.SessionCookie); err == nil {
		return cookie.Value
	}
	return ""
}

// setCookie makes it Lax, so that a link from elsewhere finds its user signed in. Alone it opens only files that are no secret.
func (d *web) setCookie(w http.ResponseWriter, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: hub.SessionCookie, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		HttpOnly: true, SameSite: http.SameSiteLaxMode, Secure: d.URL.Scheme == "https",
	})
}

func (d *web) signIn(w http.ResponseWriter, r *http.Request) (any, error) {
	_, credential, _ := d.ByLink(r)
	caller, found := d.Team.Spend(team.SignIn, credential)
	if !found {
		return nil, hint.Because(hint.Denied, errors.New("the link has been used"), "sign in again; `hutchd link` makes another")
	}
	cookie, half := rand.Text(), rand.Text()
	for kind, token := range map[team.Kind]string{team.PageSession: cookie, team.Session: cookie + " " + half} {
		grant := team.Grant{Kind: kind, Token: token, Name: caller.Name, Member: caller.Member, Scopes: team.AllScopes, Lifetime: sessionFor}
		if err := grant.Store(r.Context(), d.DB); err != nil {
			return nil, d.DB.Explain(err)
		}
	}
	d.setCookie(w, cookie, sessionFor)
	return map[string]string{"session": half}, nil
}

func (d *web) signOut(w http.ResponseWriter, r *http.Request) (any, error) {
	if r.Header.Get(hub.SessionHeader) == "" {
		return nil, hint.Because(hint.Denied, errors.New("a key is no session"), "revoke it instead")
	}
	if _, ended := d.Team.Spend(team.Session, cookieOf(r)+" "+r.Header.Get(hub.SessionHeader)); !ended {
		return nil, hint.Wrap(errors.New("the session could not be ended"), "try again")
	}
	d.Team.Spend(team.PageSession, cookieOf(r))
	d.setCookie(w, "", -time.Second)
	return struct{}{}, nil
}
