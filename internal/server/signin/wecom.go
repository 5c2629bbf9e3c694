package signin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/server/team"
)

// weCom is the web login of an application that a company has built for itself. It has neither PKCE nor a nonce.
type weCom struct {
	entry
	login, api string
	// kept is the application's token, since WeCom limits how often one may be asked for.
	kept atomic.Pointer[weComToken]
}

type weComToken struct {
	text    string
	expires time.Time
}

// weComAnswer has the fields of all three calls.
type weComAnswer struct {
	Code    int    `json:"errcode"`
	Message string `json:"errmsg"`
	Token   string `json:"access_token"`
	Seconds int    `json:"expires_in"`
	User    string `json:"userid"`
	Name    string `json:"name"`
	Status  int    `json:"status"`
}

func (a weComAnswer) failure() error { return fmt.Errorf("errcode %d: %s", a.Code, a.Message) }

// WeCom's own numbers.
const (
	weComActive                    = 1
	weComBadToken, weComStaleToken = 40014, 42001
	weComOutOfSight                = 60011
)

func newWeCom(e entry) protocol {
	return &weCom{entry: e, login: "https://login.work.weixin.qq.com", api: "https://qyapi.weixin.qq.com"}
}

func (w *weCom) page(_ context.Context, t trip) (string, error) {
	return w.login + "/wwlogin/sso/login?" + url.Values{
		"login_type": {"CorpApp"}, "appid": {w.Tenant}, "agentid": {w.AgentID}, "redirect_uri": {t.redirect}, "state": {t.state},
	}.Encode(), nil
}

func (w *weCom) identify(ctx context.Context, _ trip, code string) (team.Identity, error) {
	who, err := w.call(ctx, "auth/getuserinfo", url.Values{"code": {code}})
	if err != nil {
		return team.Identity{}, err
	} else if who.Code != 0 {
		return team.Identity{}, badCode(who.failure())
	} else if who.User == "" || strings.Contains(who.User, "/") { // a visitor has none, and one of a linked company has CORP/USER
		corp, _, _ := strings.Cut(who.User, "/")
		return team.Identity{}, otherTenant(corp)
	}
	// The first call answers for the whole company, and this one only for those who may see the application.
	member, err := w.call(ctx, "user/get", url.Values{"userid": {who.User}})
	if err != nil {
		return team.Identity{}, err
	} else if member.Code != 0 && member.Code != weComOutOfSight {
		return team.Identity{}, unreachable(member.failure())
	} else if member.Code != 0 || member.Status != weComActive {
		return team.Identity{}, refuse(http.StatusForbidden, "your WeCom account is not active, or may not see this application", "ask an admin of WeCom")
	}
	return team.Identity{Issuer: "wecom:" + w.Tenant, Subject: strings.ToLower(who.User), Name: cmp.Or(member.Name, who.User)}, nil
}

// call tries once more with a new token, since WeCom may end one early.
func (w *weCom) call(ctx context.Context, path string, query url.Values) (answer weComAnswer, err error) {
	for range 2 {
		token, err := w.token(ctx)
		if err != nil {
			return answer, err
		}
		query.Set("access_token", token)
		answer = weComAnswer{}
		if err = ask(ctx, w.api+"/cgi-bin/"+path+"?"+query.Encode(), nil, nil, &answer); err != nil || answer.Code != weComBadToken && answer.Code != weComStaleToken {
			return answer, err
		}
		w.kept.Store(nil)
	}
	return answer, unreachable(answer.failure())
}

func (w *weCom) token(ctx context.Context) (string, error) {
	if kept := w.kept.Load(); kept != nil && time.Now().Before(kept.expires) {
		return kept.text, nil
	}
	var answer weComAnswer
	if err := ask(ctx, w.api+"/cgi-bin/gettoken?"+url.Values{"corpid": {w.Tenant}, "corpsecret": {w.secret()}}.Encode(), nil, nil, &answer); err != nil {
		return "", err
	} else if answer.Token == "" {
		return "", badCode(answer.failure())
	}
	w.kept.Store(&weComToken{answer.Token, time.Now().Add(time.Duration(answer.Seconds) * time.Second)})
	return answer.Token, nil
}
