package signin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hutch/hutch/internal/server/team"
)

// openID is OpenID Connect's code flow.
type openID struct {
	entry
	found atomic.Pointer[oidc.Provider]
}

func newOpenID(e entry) protocol { return &openID{entry: e} }

// discover asks again at each sign-in until the provider has answered once.
func (o *openID) discover(ctx context.Context, t trip) (*oidc.Provider, *oauth2.Config, error) {
	p := o.found.Load()
	if p == nil {
		var err error
		if p, err = oidc.NewProvider(oidc.ClientContext(ctx, client), o.Issuer); err != nil {
			return nil, nil, unreachable(err)
		} else if !isPrivate(p.Endpoint().AuthURL) {
			return nil, nil, unreachable(fmt.Errorf("its page to sign in is %.200q, which has no TLS", p.Endpoint().AuthURL))
		}
		o.found.Store(p)
	}
	return p, &oauth2.Config{
		ClientID: o.ClientID, ClientSecret: o.secret(), Endpoint: p.Endpoint(), RedirectURL: t.redirect,
		Scopes: slices.Concat([]string{oidc.ScopeOpenID, "email", "profile"}, o.Scopes),
	}, nil
}

func (o *openID) page(ctx context.Context, t trip) (string, error) {
	_, flow, err := o.discover(ctx, t)
	if err != nil {
		return "", err
	}
	return flow.AuthCodeURL(t.state, oidc.Nonce(t.nonce), oauth2.S256ChallengeOption(t.verifier)), nil
}

func (o *openID) identify(ctx context.Context, t trip, code string) (team.Identity, error) {
	ctx = oidc.ClientContext(ctx, client)
	p, flow, err := o.discover(ctx, t)
	if err != nil {
		return team.Identity{}, err
	}
	tokens, err := flow.Exchange(ctx, code, oauth2.VerifierOption(t.verifier))
	if refused, is := errors.AsType[*oauth2.RetrieveError](err); is && !isBusy(refused.Response.StatusCode) {
		return team.Identity{}, badCode(err)
	} else if err != nil {
		return team.Identity{}, unreachable(err)
	}
	said, err := o.verify(ctx, p, tokens, t.nonce)
	if err == nil && said.isThin(o.entry) && p.UserInfoEndpoint() != "" {
		err = complete(ctx, p, tokens, said)
	}
	if err != nil {
		return team.Identity{}, err
	}
	return said.judge(o.entry)
}

// verify returns the claims of an ID token that is for this server and this sign-in.
func (o *openID) verify(ctx context.Context, p *oidc.Provider, tokens *oauth2.Token, nonce string) (said claims, err error) {
	raw, _ := tokens.Extra("id_token").(string)
	// The audience is checked below, where it can have words of its own.
	token, err := p.Verifier(&oidc.Config{SkipClientIDCheck: true}).Verify(ctx, raw)
	if err == nil {
		err = token.Claims(&said)
	}
	_, expired := errors.AsType[*oidc.TokenExpiredError](err)
	switch {
	case expired:
		return nil, unproven("the identity provider's token has expired", err)
	case err != nil && strings.Contains(err.Error(), "fetching keys"): // the library keeps only the text
		return nil, unreachable(err)
	case err != nil:
		return nil, unproven("the token is not one that the identity provider has issued", err)
	case !slices.Contains(token.Audience, o.ClientID) || (len(token.Audience) > 1 || said["azp"] != nil) && said.text("azp") != o.ClientID:
		return nil, unproven("the identity provider's token is for another application", fmt.Errorf("aud is %q, and azp %q", token.Audience, said.text("azp")))
	case token.Nonce != nonce:
		return nil, refuse(http.StatusUnauthorized, "the identity provider's token is of another sign-in", again)
	}
	return said, nil
}

// complete adds what some providers, such as Okta, leave out of the token.
func complete(ctx context.Context, p *oidc.Provider, tokens *oauth2.Token, said claims) error {
	var more claims
	info, err := p.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err == nil {
		err = info.Claims(&more)
	}
	if err != nil {
		return unreachable(fmt.Errorf("userinfo: %w", err))
	} else if info.Subject != said.text("sub") {
		return refuse(http.StatusUnauthorized, "the identity provider described another account than its token's", again)
	}
	said.add(more)
	return nil
}
