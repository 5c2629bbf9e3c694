package hub

import (
	"net/http"
	"strings"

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
