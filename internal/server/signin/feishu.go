package signin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/wire"
)

// feishu is OAuth 2 with PKCE, and no ID token. Its docs warn that it verifies no email, so none is taken.
type feishu struct {
	entry
	accounts, api string
}

func newFeishu(e entry) protocol {
	return &feishu{e, "https://accounts.feishu.cn", "https://open.feishu.cn"}
}

func (f *feishu) page(_ context.Context, t trip) (string, error) {
	return f.accounts + "/open-apis/authen/v1/authorize?" + url.Values{
		"client_id": {f.ClientID}, "response_type": {"code"}, "redirect_uri": {t.redirect}, "state": {t.state},
		"code_challenge": {wire.Challenge(t.verifier)}, "code_challenge_method": {"S256"},
	}.Encode(), nil
}

func (f *feishu) identify(ctx context.Context, t trip, code string) (team.Identity, error) {
	var token struct {
		Code    int    `json:"code"`
		Message string `json:"error_description"`
		Text    string `json:"access_token"`
	}
	if err := ask(ctx, f.accounts+"/oauth/v3/token", nil, map[string]string{
		"grant_type": "authorization_code", "client_id": f.ClientID, "client_secret": f.secret(), "code": code, "redirect_uri": t.redirect, "code_verifier": t.verifier,
	}, &token); err != nil {
		return team.Identity{}, err
	} else if token.Code != 0 || token.Text == "" {
		return team.Identity{}, badCode(fmt.Errorf("code %d: %s", token.Code, token.Message))
	}
	var who struct {
		Code    int    `json:"code"`
		Message string `json:"msg"`
		Data    struct {
			Name   string `json:"name"`
			Union  string `json:"union_id"`
			Tenant string `json:"tenant_key"`
		} `json:"data"`
	}
	if err := ask(ctx, f.api+"/open-apis/authen/v1/user_info", http.Header{"Authorization": {"Bearer " + token.Text}}, nil, &who); err != nil {
		return team.Identity{}, err
	} else if who.Code != 0 || who.Data.Union == "" {
		return team.Identity{}, unreachable(fmt.Errorf("user_info: code %d: %s", who.Code, who.Message))
	} else if who.Data.Tenant != f.Tenant {
		return team.Identity{}, otherTenant(who.Data.Tenant)
	}
	// Unlike open_id, union_id stays when the company makes a new application.
	return team.Identity{Issuer: "feishu:" + f.Tenant, Subject: who.Data.Union, Name: who.Data.Name}, nil
}
