package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/server/web"
)

// protocol is one way to ask who somebody is.
type protocol interface {
	// page returns where the browser goes to sign in.
	page(ctx context.Context, t trip) (string, error)
	// identify trades the code that it came back with. It fails for one whom the provider's entry does not allow.
	identify(ctx context.Context, t trip, code string) (team.Identity, error)
}

// trip is what ties a browser's way out to its way back.
type trip struct{ redirect, state, nonce, verifier string }

type provider struct {
	entry
	protocol
}

// Providers are those of a team file.
type Providers []provider

func (all Providers) find(id string) (provider, error) {
	if i := slices.IndexFunc(all, func(p provider) bool { return p.ID == id }); i >= 0 {
		return all[i], nil
	}
	return provider{}, refuse(http.StatusNotFound, fmt.Sprintf("there is no provider %.40q", id), "choose one on the server's first page")
}

// Links begin a sign-in. They name the server in full, since the provider comes back to that name, and the cookie must be there.
func (all Providers) Links(server *url.URL, query url.Values) (links []web.Link) {
	for _, p := range all {
		to := server.JoinPath("auth/start", p.ID)
		to.RawQuery = query.Encode()
		links = append(links, web.Link{Label: "Sign in with " + p.Label, URL: to.String()})
	}
	return links
}

// isReserved is true of an email whose domain only other organisations list.
func (all Providers) isReserved(org, email string) (reserved bool) {
	for _, p := range all {
		if slices.Contains(p.Domains, domainOf(email)) {
			if p.Org == org {
				return false
			}
			reserved = true
		}
	}
	return reserved
}

func domainOf(email string) string {
	// Unicode's folding would let a domain with a Kelvin sign pass for one with a k.
	if at := strings.LastIndexByte(email, '@'); at > 0 && !strings.ContainsFunc(email, func(r rune) bool { return r > '~' }) {
		return strings.ToLower(email[at+1:])
	}
	return ""
}

// mask makes what a provider said fit for the log: it may quote the request.
func (all Providers) mask(text string) string {
	for _, p := range all {
		text = strings.NewReplacer(p.secret(), "***", url.QueryEscape(p.secret()), "***").Replace(text)
	}
	return fmt.Sprintf("%.1000s", text)
}
