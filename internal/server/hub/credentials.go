package hub

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/server/team"
)

// Caller is who a request is from.
type Caller = team.Caller

// A session has two halves. A browser sends a cookie to every port of a host, and so to a sandbox's published
// server too. The other half is kept by the dashboard's own origin, and comes in a header.
const (
	SessionCookie = "hutch_session"
	SessionHeader = "Hutch-Session"
)

// serves is false at a desk that is not the caller's own.
func (h *Hub) serves(c Caller) bool { return h == h.Front || c.Member == h.Member }

// ByKey authenticates a request by an API key, as a bearer token or as X-API-Key.
func (h *Hub) ByKey(r *http.Request) (Caller, bool) {
	token := r.Header.Get("X-API-Key")
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = rest
	}
	c, found := h.Team.Find(team.APIKey, token)
	return c, found && h.serves(c)
}

// ByKeyOrSession also takes the dashboard's session, from the dashboard's own origin.
func (h *Hub) ByKeyOrSession(r *http.Request) (Caller, bool) {
	cookie, err := r.Cookie(SessionCookie)
	half, site := r.Header.Get(SessionHeader), r.Header.Get("Sec-Fetch-Site")
	if half == "" {
		return h.ByKey(r)
	}
	if err != nil || site != "" && site != "same-origin" {
		return Caller{}, false
	}
	c, found := h.Team.Find(team.Session, cookie.Value+" "+half)
	c.Operator = found && c.Member == ""
	return c, found && h.serves(c)
}

// Anybody is for a Route that needs no credential.
func Anybody(*http.Request) (Caller, bool) { return Caller{}, true }

// BrowserCookie returns one that only this server can set, where it has HTTPS.
func (h *Hub) BrowserCookie(name, value string, lifetime time.Duration) *http.Cookie {
	cookie := &http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if h.URL.Scheme == "https" {
		cookie.Name, cookie.Secure = "__Host-"+name, true
	}
	return cookie
}

const proofCookie = "hutch_proof"

// BindLink returns the credential for a sign-in link's token that is good only in the browser of this response.
// Otherwise whoever has signed in could send the link on, and have another person work in their account.
func (h *Hub) BindLink(w http.ResponseWriter, token string, lifetime time.Duration) string {
	proof := rand.Text()
	http.SetCookie(w, h.BrowserCookie(proofCookie, proof, lifetime))
	return token + " " + proof
}

// ByLink returns who a sign-in link is for, and the credential to spend.
func (h *Hub) ByLink(r *http.Request) (c Caller, credential string, found bool) {
	credential = r.URL.Query().Get("token")
	if strings.Contains(credential, " ") {
		return c, "", false
	}
	if c, found = h.Team.Find(team.SignIn, credential); found {
		return c, credential, true
	}
	if proof, err := r.Cookie(h.BrowserCookie(proofCookie, "", 0).Name); err == nil {
		credential += " " + proof.Value
		c, found = h.Team.Find(team.SignIn, credential)
	}
	return c, credential, found
}
