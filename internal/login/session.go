package login

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// Session is one sandbox's use of a login.
type Session struct {
	*Service
	// Name is the login's in events, and Scope is that of its stand-ins.
	Name, Scope string
	// Own is this project's or sandbox's alone. Shared is for all, and Host is the host's; those two may be nil.
	Own, Shared, Host Place
	// LockDir has sandboxes refresh one at a time.
	LockDir string
	// FromUser reports whether a code has come from the user's browser or keyboard. Any other may be for a stranger's
	// account, which must not become that of other projects.
	FromUser func(code string) bool
	Notify   func(string)

	mu sync.Mutex
	// handed is the access token whose expiry the agent was last told.
	handed string
}

// Current returns the login in use. The Place is nil if there is none.
func (s *Session) Current() (Tokens, Place, error) {
	for _, place := range []Place{s.Own, s.Shared, s.Host} {
		if place == nil {
			continue
		}
		if t, err := place.Load(); err != nil || t.Access != "" {
			return t, place, err
		}
	}
	return Tokens{}, nil, nil
}

// The kinds of token.
const (
	kindAccess  = "access"
	kindRefresh = "refresh"
	kindID      = "id"
	kindKey     = "key"
)

func (s *Session) mark(kind string) string {
	return secret.StandIn(s.Scope, s.Name+" "+kind, map[string]string{kindAccess: s.accessPrefix, kindKey: s.keyPrefix}[kind])
}

// standIn keeps a JWT's claims, which the agent reads. Without its signature it is worth nothing.
func (s *Session) standIn(kind, token string) string {
	switch {
	case token == "":
		return ""
	case isJWT(token):
		return token[:strings.LastIndex(token, ".")+1] + s.mark(kind)
	}
	return s.mark(kind)
}

func (s *Session) standIns(t Tokens) Tokens {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handed = t.Access
	t.Access, t.Refresh, t.ID, t.Key = s.standIn(kindAccess, t.Access), s.standIn(kindRefresh, t.Refresh), s.standIn(kindID, t.ID), s.standIn(kindKey, t.Key)
	return t
}

// KeyStandIn returns the value of KeyVariable, or "".
func (s *Session) KeyStandIn(t Tokens) string { return s.standIn(kindKey, t.Key) }

// Furnish returns what the agent's File should hold in the place of old. It is nil if there should be none.
func (s *Session) Furnish(old []byte) ([]byte, error) {
	t, place, err := s.Current()
	if err != nil || place == nil && !bytes.Contains(old, []byte(s.mark(kindAccess))) {
		return old, err
	}
	var doc document
	if json.Unmarshal(old, &doc) != nil || doc == nil {
		doc = document{}
	}
	if place == nil {
		if delete(doc, s.part); s.part == "" || len(doc) == 0 {
			return nil, nil
		}
		return json.Marshal(doc)
	}
	s.write(doc, s.standIns(t))
	return json.Marshal(doc)
}

// Hosts are those that get the access token.
func (s *Service) Hosts() (patterns []policy.Pattern) {
	for _, host := range s.hosts {
		patterns = append(patterns, policy.Pattern{Host: host, Port: 443})
	}
	return patterns
}

// secrets are read each time, since another sandbox, or the host, may have refreshed them.
func (s *Session) secrets() (secrets []secret.Secret) {
	t, _, _ := s.Current() // the host then refuses the stand-in, and the refresh that follows gives the error
	for kind, token := range map[string]string{kindAccess: t.Access, kindKey: t.Key} {
		if bound, err := secret.New(s.Scope, s.Name, token, s.Hosts()); err == nil {
			bound.StandIn, bound.Signature = s.mark(kind), isJWT(token)
			secrets = append(secrets, bound)
		}
	}
	return secrets
}

// renewed keeps what the answer to a refresh leaves out.
func (t Tokens) renewed(answer document) Tokens {
	t.Access, t.Refresh = text(answer, "access_token"), cmp.Or(text(answer, "refresh_token"), t.Refresh)
	t.ID, t.Scope = cmp.Or(text(answer, "id_token"), t.ID), cmp.Or(text(answer, "scope"), t.Scope)
	if seconds, _ := answer["expires_in"].(float64); seconds > 0 {
		t.Expires = time.Now().Add(time.Duration(seconds) * time.Second)
	} else {
		t.Expires = moment(claims(t.Access), "exp", time.Second)
	}
	return t
}
