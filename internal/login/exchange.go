package login

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

const (
	maxBody         = 256 << 10
	exchangeTimeout = time.Minute
	// stillGood is longer than any agent refreshes ahead of time.
	stillGood = 10 * time.Minute
	// Kind is that of a login's Decision.
	Kind = "login"
)

// Mediator catches tokens at the service's routes, and swaps them at its hosts.
func (s *Session) Mediator() gate.Mediator {
	host, _, _ := strings.Cut(s.tokenRoute, "/")
	return gate.Mediator{
		Hosts: append(s.Hosts(), policy.Pattern{Host: policy.Host(host), Port: 443}), Secrets: s.secrets, Mediate: s.mediate,
		Claims: func(to policy.Endpoint, r policy.Request) bool {
			return at(s.tokenRoute, to, r) || at(s.keyRoute, to, r)
		},
	}
}

// at takes any spelling of a route, and any ending like .json.
func at(route string, to policy.Endpoint, r policy.Request) bool {
	asked := strings.ToLower(string(to.Host) + "/" + strings.Join(r.Segments(), "/"))
	return route != "" && (asked == route || strings.HasPrefix(asked, route+"."))
}

// form is a request's parameters, in JSON or as a form.
type form struct {
	fields document
	asJSON bool
}

func parseForm(body []byte) form {
	var f form
	if f.asJSON = json.Unmarshal(body, &f.fields) == nil && f.fields != nil; f.asJSON {
		return f
	}
	values, _ := url.ParseQuery(string(body))
	f.fields = document{}
	for name := range values {
		f.fields[name] = values.Get(name)
	}
	return f
}

func (f form) hasCode() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(f.fields)), func(name string) bool { return strings.Contains(strings.ToLower(name), "code") })
}

func (f form) bytes() []byte {
	if f.asJSON {
		body, _ := json.Marshal(f.fields)
		return body
	}
	values := url.Values{}
	for name := range f.fields {
		values.Set(name, text(f.fields, name))
	}
	return []byte(values.Encode())
}

func (s *Session) mediate(call *gate.Call) (*http.Response, error) {
	body, err := gate.ReadAll(call.Request.Body, maxBody)
	if err != nil {
		return nil, err
	}
	// The old token may be void by the time the answer comes, so the new one must be kept even if the agent has gone.
	defer call.Insist(exchangeTimeout)()
	// The provider must read just the fields that are judged here.
	f := parseForm(body)
	call.Request.URL.RawQuery = ""
	call.Request.Header.Del("Content-Encoding")
	call.Request.Header.Set("Content-Type", map[bool]string{false: "application/x-www-form-urlencoded", true: "application/json"}[f.asJSON])
	switch grant := text(f.fields, "grant_type"); {
	case at(s.keyRoute, call.To, call.Judged):
		return s.catchKey(call, body, "raw_key")
	case grant == "authorization_code", strings.HasSuffix(grant, ":device_code"):
		return s.signIn(call, f)
	case grant == "refresh_token" && strings.HasSuffix(text(f.fields, "refresh_token"), s.mark(kindRefresh)):
		return s.refresh(call, f)
	case strings.HasSuffix(text(f.fields, "subject_token"), s.mark(kindID)):
		t, _, err := s.Current()
		if err = cmp.Or(err, call.Entrust(s.Name, t.ID)); err != nil {
			return nil, err
		}
		f.fields["subject_token"] = t.ID
		return s.catchKey(call, f.bytes(), "access_token")
	case slices.Contains([]string{"refresh_token", "client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer"}, grant) && !f.hasCode():
		// It rests on a credential that the sandbox has for itself.
		body = f.bytes()
		return call.SendBody(bytes.NewReader(body), int64(len(body)))
	}
	return call.Refuse(s.Name, "hutch could not keep the tokens of this kind of request outside", ""), nil
}

// exchange returns the answer as well, if the reply is a success.
func exchange(call *gate.Call, body []byte) (reply *http.Response, answer document, err error) {
	call.Request.Header.Set("Accept", "application/json")
	if reply, err = call.SendBody(bytes.NewReader(body), int64(len(body))); err != nil {
		return nil, nil, err
	}
	if body, err = gate.ReadAll(reply.Body, maxBody); err != nil || reply.StatusCode/100 != 2 {
		return gate.WithBody(reply, body), nil, err
	}
	if json.Unmarshal(body, &answer) != nil || answer == nil {
		return nil, nil, errors.New("the login's answer is not JSON, so its tokens cannot be kept outside")
	}
	return gate.WithBody(reply, body), answer, nil
}

func (s *Session) lock() (func(), error) {
	held, err := store.Lock(s.LockDir)
	if err != nil {
		return nil, err
	}
	return func() { held.Close() }, nil
}

// answerWith puts stand-ins for t in an answer.
func (s *Session) answerWith(answer document, t Tokens) *http.Response {
	inside := s.standIns(t)
	for name, token := range map[string]string{"access_token": inside.Access, "refresh_token": inside.Refresh, "id_token": inside.ID} {
		if token != "" {
			answer[name] = token
		}
	}
	body, _ := json.Marshal(answer)
	return gate.Reply(http.StatusOK, "application/json", body)
}

func (s *Session) signIn(call *gate.Call, f form) (*http.Response, error) {
	reply, answer, err := exchange(call, f.bytes())
	t := Tokens{}.renewed(answer)
	if err != nil || answer == nil || t.Scope != "" && !strings.Contains(t.Scope, s.scope) {
		return reply, err
	}
	if t.Access == "" {
		return nil, errors.New("the login brought no token")
	}
	unlock, err := s.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	place, advice := s.Own, ""
	if s.Shared != nil && s.FromUser(text(f.fields, "code")) {
		// One that other projects use is never replaced unasked.
		if old, err := s.Shared.Load(); err == nil && old.Access == "" {
			place = s.Shared
		} else {
			advice = fmt.Sprintf("; to replace the one of all projects, `hutch secret rm %s` and sign in again", s.Name)
		}
	}
	if err := place.Save(t); err != nil {
		return nil, fmt.Errorf("keep the login: %w", err)
	}
	if older, inVault := s.Own.(InVault); inVault && place == s.Shared {
		_ = older.Vault.Remove(older.Scope, older.Name) // there may be none
	} else if place == s.Shared {
		_ = s.Own.Save(Tokens{})
	}
	call.Record(gate.Decision{Kind: Kind, Allowed: true, Rule: s.Name + " kept in " + place.String()})
	s.Notify("the login is kept in " + place.String() + ", and the sandbox has a stand-in" + advice)
	return s.answerWith(answer, t), nil
}

func (s *Session) refresh(call *gate.Call, f form) (*http.Response, error) {
	unlock, err := s.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	t, place, err := s.Current()
	if err != nil {
		return nil, err
	}
	if t.Refresh == "" {
		return gate.Reply(http.StatusBadRequest, "application/json", []byte(`{"error":"invalid_grant","error_description":"hutch has no login: sign in again"}`)), nil
	}
	s.mu.Lock()
	refreshedElsewhere := t.Access != s.handed
	s.mu.Unlock()
	if left := time.Until(t.Expires); refreshedElsewhere && left > stillGood {
		return s.answerWith(document{"token_type": "Bearer", "expires_in": int(left.Seconds()), "scope": t.Scope}, t), nil
	}
	if host, onHost := place.(OnHost); onHost {
		err = host.checkWritable()
	}
	if err = cmp.Or(err, call.Entrust(s.Name, t.Refresh)); err != nil {
		return nil, err
	}
	// Without a scope the new token has the old one's, so a sandbox cannot narrow what others use too.
	delete(f.fields, "scope")
	f.fields["refresh_token"] = t.Refresh
	reply, answer, err := exchange(call, f.bytes())
	if err != nil || answer == nil {
		return reply, err
	}
	if t = t.renewed(answer); t.Access == "" {
		return nil, errors.New("the refresh brought no token")
	}
	if err := place.Save(t); err != nil {
		// It is the only one that works now.
		if place == s.Own || s.Own.Save(t) != nil {
			return nil, fmt.Errorf("keep the login: %w", err)
		}
		s.Notify(fmt.Sprintf("the refreshed login is kept in %s, since %s cannot be written; what uses that must sign in again: %v", s.Own, place, err))
	}
	call.Record(gate.Decision{Kind: Kind, Allowed: true, Rule: s.Name + " refreshed in " + place.String()})
	return s.answerWith(answer, t), nil
}

// catchKey keeps the API key that an answer has in this field.
func (s *Session) catchKey(call *gate.Call, body []byte, field string) (*http.Response, error) {
	unlock, err := s.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	t, place, err := s.Current()
	if err != nil {
		return nil, err
	}
	// A key that was made with any other credential could be a stranger's.
	own := field != "raw_key" || call.Request.Header.Get("Authorization") == "Bearer "+t.Access
	if _, onHost := place.(OnHost); place == nil || onHost || !own {
		return call.Refuse(s.Name, "only a login that was made in a sandbox may make an API key", ""), nil
	}
	call.Request.Header.Del("X-Api-Key")
	reply, answer, err := exchange(call, body)
	if err != nil || answer == nil {
		return reply, err
	}
	if t.Key = text(answer, field); t.Key == "" {
		return nil, errors.New("the answer has no key")
	}
	if err := place.Save(t); err != nil {
		return nil, fmt.Errorf("keep the key: %w", err)
	}
	body, _ = json.Marshal(document{field: s.KeyStandIn(t)})
	return gate.Reply(http.StatusOK, "application/json", body), nil
}
