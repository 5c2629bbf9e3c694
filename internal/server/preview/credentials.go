package preview

import (
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

const (
	trafficHeader = "E2B-Traffic-Access-Token"
	// hostOnly begins the name of a cookie that a browser lets no other host set. It needs HTTPS.
	hostOnly = "__Host-"
	// maxCookies bounds those of our name that are tried. A script on a sibling host may have added some.
	maxCookies = 8
)

// A visit is a request, as its credential has it.
type visit struct {
	target
	// caller is "" if there is no good credential.
	caller string
	// cookie is the one to set, if it came by a link.
	cookie *http.Cookie
}

func (p *previews) admit(r *http.Request) visit {
	v := visit{target: p.targetOf(r)}
	token, _ := cutLink(r.URL.RawQuery)
	if expires := p.findLink(v.target, token); expires != 0 {
		v.caller, v.cookie = "preview link", &http.Cookie{
			Name: p.cookieName(), Value: token, Path: "/", MaxAge: int(expires-time.Now().Unix()) + 1,
			HttpOnly: true, Secure: p.URL.Scheme == "https", SameSite: http.SameSiteLaxMode,
		}
	} else if key, known := p.ByKey(r); known && key.May(team.Run) {
		v.caller = key.Name
	} else if p.hasTrafficToken(r, v.target) {
		v.caller = "traffic token"
	} else if isFromItself(r) && p.hasCookie(r, v.target) {
		v.caller = "preview cookie"
	}
	return v
}

func (p *previews) hasTrafficToken(r *http.Request, t target) bool {
	sent := r.Header.Get(trafficHeader)
	if sent == "" || t.name == "" || p.PreviewToken == nil {
		return false
	}
	token, has := p.PreviewToken(t.name)
	return has && subtle.ConstantTimeCompare([]byte(sent), []byte(token)) == 1
}

func (p *previews) cookieName() string {
	if p.URL.Scheme == "https" {
		return hostOnly + linkName
	}
	return linkName
}

func (p *previews) hasCookie(r *http.Request, t target) bool {
	cookies := r.CookiesNamed(p.cookieName())
	return slices.ContainsFunc(cookies[:min(len(cookies), maxCookies)], func(c *http.Cookie) bool { return p.findLink(t, c.Value) != 0 })
}

// isFromItself reports that no other origin's page has caused a request. SameSite is not enough: previews may be one site.
func isFromItself(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site == "same-origin" || site == "none"
	}
	origin := r.Header.Get("Origin") // all that a WebSocket has
	_, host, _ := strings.Cut(origin, "://")
	return origin == "" || strings.EqualFold(host, r.Host)
}

// cutLink leaves the rest of a query as it was written.
func cutLink(query string) (token, rest string) {
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		value, is := strings.CutPrefix(pair, linkName+"=")
		if is {
			token = value
		}
		return is
	})
	return token, strings.Join(pairs, "&")
}

// nameIn takes one NAME=VALUE of a cookie header.
func nameIn(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.ToLower(strings.TrimSpace(name))
}

func isOurCookie(pair string) bool {
	name := strings.TrimPrefix(nameIn(pair), strings.ToLower(hostOnly))
	return name == linkName || name == hub.SessionCookie
}

// stripCredentials leaves the application its own cookies and Authorization.
func (p *previews) stripCredentials(header http.Header) {
	for _, name := range []string{"X-API-Key", trafficHeader, hub.SessionHeader} {
		header.Del(name)
	}
	if _, isKey := p.Front.ByKey(&http.Request{Header: header}); isKey {
		header.Del("Authorization")
	}
	pairs := slices.DeleteFunc(strings.Split(strings.Join(header.Values("Cookie"), "; "), ";"), isOurCookie)
	if header.Del("Cookie"); strings.Join(pairs, "") != "" {
		header.Set("Cookie", strings.TrimSpace(strings.Join(pairs, ";")))
	}
}

// confine keeps the effects of a response's headers to its own origin.
func confine(header http.Header) {
	cookies := slices.DeleteFunc(header["Set-Cookie"], isOurCookie)
	header.Del("Set-Cookie")
	// As text, since a parser would drop the attributes that it does not know.
	for _, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool { return nameIn(attribute) == "domain" })
		header.Add("Set-Cookie", strings.Join(parts[:1+len(attributes)], ";"))
	}
	header.Del("Clear-Site-Data")            // it clears the cookies of the whole domain
	header.Set("Origin-Agent-Cluster", "?1") // no document.domain
}
