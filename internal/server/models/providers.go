// Package models is the model gateway. An organisation's provider keys stay in the server's vault. A member's sandbox has a
// virtual key, and its keeper passes its calls to the relay at the member's desk, which checks them, adds the real key and counts.
//
// Bodies pass unchanged, so it cannot stop a request from naming what another member has stored at the provider.
package models

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

// Office has what callers of the API may do.
type Office struct{ *hub.Hub }

// Provider serves an organisation's models of one style.
type Provider struct {
	Style   string    `json:"style" enum:"anthropic,openai,gemini"`
	URL     string    `json:"url"`
	Updated time.Time `json:"updated"`
}

// account is sealed whole, so that whoever can edit the database cannot send the key elsewhere.
type account struct{ URL, Key string }

func sealedName(org, style string) string { return "provider/" + org + "/" + style }

func listProviders(ctx context.Context, q database.Querier, org string) ([]Provider, error) {
	return database.List(ctx, q, func(row database.Scanner) (p Provider, err error) {
		var updated int64
		err = row.Scan(&p.Style, &p.URL, &updated)
		p.Updated = time.Unix(updated, 0).UTC()
		return p, err
	}, `SELECT style, url, updated FROM providers WHERE org = $1 ORDER BY style`, org)
}

// Providers lists an organisation's, for any of its members.
func (o Office) Providers(ctx context.Context, c team.Caller, org string) ([]Provider, error) {
	return team.Look(ctx, o.Team, c, org, team.Ordinary, func(ctx context.Context, a *team.Act) ([]Provider, error) {
		return listProviders(ctx, a, org)
	})
}

// SetProvider adds or replaces one. It always takes the key, or an admin could have the stored one sent to a host of their own.
func (o Office) SetProvider(ctx context.Context, c team.Caller, org, styleName, key, address string) (p Provider, err error) {
	err = o.Team.Do(ctx, c, org, team.Admin, func(ctx context.Context, a *team.Act) error {
		s, err := styleNamed(styleName)
		if err != nil {
			return err
		}
		p, key = Provider{Style: s.Name, Updated: time.Now().UTC().Truncate(time.Second)}, strings.TrimSpace(key)
		if p.URL, err = s.baseURL(address); err != nil {
			return err
		}
		if len(key) < secret.MinLength || strings.HasPrefix(key, keyPrefix) || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return hint.Wrap(errors.New("that is not a provider's key"), fmt.Sprintf("give the one that the provider issued: %d or more ASCII characters, with no space", secret.MinLength))
		}
		sealed, _ := json.Marshal(account{p.URL, key})
		if err := o.Keyring.Put(ctx, a, sealedName(org, s.Name), sealed); err != nil {
			return err
		}
		if _, err := a.ExecContext(ctx, `INSERT INTO providers VALUES ($1, $2, $3, $4) ON CONFLICT (org, style) DO UPDATE SET url = $3, updated = $4`,
			org, s.Name, p.URL, p.Updated.Unix()); err != nil {
			return err
		}
		return cmp.Or(a.Touch(ctx), a.Record(ctx, "provider.set", s.Name, p.URL))
	})
	return p, err
}

// baseURL returns address in its one spelling, or the provider's own for "".
func (s *style) baseURL(address string) (string, error) {
	base, err := url.Parse(cmp.Or(address, "https://"+s.Host()))
	var at policy.Endpoint
	if err == nil {
		at, err = policy.ParseEndpoint(base.Host)
	}
	// It is not quoted, since it may hold a password.
	if err != nil || base.Scheme != "https" || base.User != nil || strings.ContainsAny(address, "?#") {
		return "", hint.Wrap(errors.New("the provider's URL cannot be used"), "write it like https://llm.example.com"+s.version+", with no login or query")
	}
	at.Port = cmp.Or(at.Port, 443)
	return "https://" + strings.TrimSuffix(at.String(), ":443") + cmp.Or(strings.TrimRight(base.EscapedPath(), "/"), s.version), nil
}

// RemoveProvider forgets one and its key.
func (o Office) RemoveProvider(ctx context.Context, c team.Caller, org, styleName string) error {
	return o.Team.Do(ctx, c, org, team.Admin, func(ctx context.Context, a *team.Act) error {
		s, err := styleNamed(styleName)
		if err != nil {
			return err
		}
		if had, err := database.Changed(ctx, a, `DELETE FROM providers WHERE org = $1 AND style = $2`, org, s.Name); err != nil || !had {
			return cmp.Or(err, hint.Because(hint.NotFound, fmt.Errorf("%s has no %s provider", org, s.Name), "list its providers"))
		}
		return cmp.Or(o.Keyring.Remove(ctx, a, sealedName(org, s.Name)), a.Touch(ctx), a.Record(ctx, "provider.remove", s.Name, ""))
	})
}
