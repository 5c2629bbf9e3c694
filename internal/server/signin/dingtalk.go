package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hutch/hutch/internal/server/team"
)

// dingTalk is OAuth 2 with names of its own, and neither PKCE nor an ID token. Its email is a person's private one, so none is taken.
type dingTalk struct {
	entry
	login, api string
}

func newDingTalk(e entry) protocol {
	return &dingTalk{e, "https://login.dingtalk.com", "https://api.dingtalk.com"}
}

func (d *dingTalk) page(_ context.Context, t trip) (string, error) {
	// Only with the scope corpid does the token come with the company that the person chose.
	query := url.Values{
		"client_id": {d.ClientID}, "response_type": {"code"}, "redirect_uri": {t.redirect}, "state": {t.state},
		"scope": {"openid corpid"}, "corpId": {d.Tenant}, "prompt": {"consent"},
	}
	return d.login + "/oauth2/auth?" + strings.ReplaceAll(query.Encode(), "+", "%20"), nil
}

// dingTalkAnswer has the fields of both calls.
type dingTalkAnswer struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Token   string `json:"accessToken"`
	Corp    string `json:"corpId"`
	Union   string `json:"unionId"`
	Nick    string `json:"nick"`
}

func (d *dingTalk) identify(ctx context.Context, _ trip, code string) (team.Identity, error) {
	var token, who dingTalkAnswer
	if err := ask(ctx, d.api+"/v1.0/oauth2/userAccessToken", nil, map[string]string{
		"grantType": "authorization_code", "clientId": d.ClientID, "clientSecret": d.secret(), "code": code,
	}, &token); err != nil {
		return team.Identity{}, err
	} else if token.Token == "" {
		return team.Identity{}, badCode(fmt.Errorf("%s: %s", token.Code, token.Message))
	} else if token.Corp != d.Tenant {
		return team.Identity{}, otherTenant(token.Corp)
	}
	if err := ask(ctx, d.api+"/v1.0/contact/users/me", http.Header{"X-Acs-Dingtalk-Access-Token": {token.Token}}, nil, &who); err != nil {
		return team.Identity{}, err
	} else if who.Union == "" {
		return team.Identity{}, unreachable(fmt.Errorf("users/me: %s: %s", who.Code, who.Message))
	}
	return team.Identity{Issuer: "dingtalk:" + d.Tenant, Subject: who.Union, Name: who.Nick}, nil
}
