package signin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/hutch/hutch/internal/wire"
)

// These mocks follow each provider's published requests and answers. None has been compared with the real service.

func (s *site) admitsWithoutEmail(name string) {
	s.t.Helper()
	if first, second := s.admitted(s.signIn()), s.admitted(s.signIn()); first.Name != name || first.Email != "" || second.ID != first.ID {
		s.t.Errorf("let in as %+v, and then as %+v", first, second)
	}
}

func bodyOf(r *http.Request) (body map[string]string) {
	_ = json.NewDecoder(r.Body).Decode(&body)
	return body
}

func TestWeCom(t *testing.T) {
	s := newSite(t, "kind = 'wecom'\ntenant = 'ww1'\nagent-id = '1000002'")
	var who, member string
	tokens, good := 0, ""
	api := &s.providers[0].protocol.(*weCom).api
	*api = serve(t, hangsUp)
	s.refuses(s.signIn, "status 502")
	*api = serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case r.URL.Path == "/cgi-bin/gettoken" && query.Get("corpid") == "ww1" && query.Get("corpsecret") == secret:
			tokens++
			good = fmt.Sprint("token", tokens)
			answer(w, 200, claims{"errcode": 0, "access_token": good, "expires_in": 7200})
		case query.Get("access_token") != good:
			answer(w, 200, claims{"errcode": 42001})
		case r.URL.Path == "/cgi-bin/auth/getuserinfo" && query.Get("code") != "":
			fmt.Fprint(w, who)
		case r.URL.Path == "/cgi-bin/user/get" && query.Get("userid") == "ZhangSan":
			fmt.Fprint(w, member)
		}
	})
	contains(t, s.get("/auth/start/own").to.String(), "https://login.work.weixin.qq.com/wwlogin/sso/login?", "login_type=CorpApp", "appid=ww1", "agentid=1000002")
	for _, c := range [][4]string{
		{`{"errcode": 40029, "errmsg": "invalid code"}`, "", "status 401", "refused the code"},
		{`{"errcode": 0, "openid": "visitor"}`, "", "status 403", "not of this company"},
		{`{"errcode": 0, "userid": "ww2/ZhangSan"}`, "", "status 403", "not of this company"},
		{`{"errcode": 0, "userid": "ZhangSan"}`, `{"errcode": 60011}`, "status 403", "may not see"},
		{`{"errcode": 0, "userid": "ZhangSan"}`, `{"errcode": 0, "status": 2}`, "status 403", "not active"},
	} {
		who, member = c[0], c[1]
		s.refuses(s.signIn, c[2], c[3])
	}
	good, member = "ended early", `{"errcode": 0, "status": 1, "name": "张三", "email": "ada@acme.test"}`
	if s.admitsWithoutEmail("张三"); tokens != 2 {
		t.Errorf("it asked for %d tokens", tokens)
	}
}

func TestFeishu(t *testing.T) {
	s := newSite(t, "kind = 'feishu'\ntenant = 't1'\nclient-id = 'cli_1'")
	contains(t, s.get("/auth/start/own").to.String(), "https://accounts.feishu.cn/open-apis/authen/v1/authorize?", "client_id=cli_1", "code_challenge_method=S256")
	tenant, known := "t1", "another secret"
	f := s.providers[0].protocol.(*feishu)
	f.accounts = serve(t, func(w http.ResponseWriter, r *http.Request) {
		body := bodyOf(r)
		asked, _ := url.ParseQuery(body["code"])
		if r.URL.Path == "/oauth/v3/token" && body["grant_type"] == "authorization_code" && body["client_id"] == "cli_1" && body["client_secret"] == known &&
			body["redirect_uri"] == asked.Get("redirect_uri") && wire.Challenge(body["code_verifier"]) == asked.Get("code_challenge") {
			answer(w, 200, claims{"code": 0, "access_token": "good"})
		} else {
			answer(w, 400, claims{"code": 20002, "error": "invalid_client", "error_description": body["client_secret"]})
		}
	})
	f.api = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/open-apis/authen/v1/user_info" && r.Header.Get("Authorization") == "Bearer good" {
			answer(w, 200, claims{"code": 0, "data": claims{"name": "李四", "union_id": "on_1", "tenant_key": tenant, "email": "ada@acme.test"}})
		}
	})
	s.refuses(s.signIn, "status 401", "refused the code")
	known = secret
	for _, tenant = range []string{"t2", ""} {
		s.refuses(s.signIn, "status 403", "not of this company")
	}
	tenant = "t1"
	s.admitsWithoutEmail("李四")
}

func TestDingTalk(t *testing.T) {
	s := newSite(t, "kind = 'dingtalk'\ntenant = 'ding1'\nclient-id = 'app1'")
	began := s.get("/auth/start/own")
	contains(t, began.to.String(), "https://login.dingtalk.com/oauth2/auth?", "client_id=app1", "scope=openid%20corpid", "prompt=consent")
	var token http.HandlerFunc
	s.providers[0].protocol.(*dingTalk).api = serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch body := bodyOf(r); {
		case r.URL.Path == "/v1.0/oauth2/userAccessToken" && body["clientId"] == "app1" && body["clientSecret"] == secret && body["grantType"] == "authorization_code" && body["code"] != "":
			token(w, r)
		case r.URL.Path == "/v1.0/contact/users/me" && r.Header.Get("x-acs-dingtalk-access-token") == "good":
			answer(w, 200, claims{"nick": "王五", "unionId": "u1", "email": "ada@acme.test"})
		}
	})
	for _, c := range []struct {
		token  http.HandlerFunc
		status string
	}{
		{says(400, `{"code": "invalidParameter.authCode.notFound"}`), "status 401"},
		{says(503, `{}`), "status 502"},
		{says(200, `{"accessToken": "good", "corpId": "ding2"}`), "status 403"},
		{says(200, `{"accessToken": "good"}`), "status 403"},
	} {
		token = c.token
		s.refuses(s.signIn, c.status)
	}
	token = says(200, `{"accessToken": "good", "corpId": "ding1"}`)
	s.admitsWithoutEmail("王五")
	s.admitted(s.get("/auth/callback/own?authCode=1&state="+began.to.Query().Get("state"), began.cookies...))
}
