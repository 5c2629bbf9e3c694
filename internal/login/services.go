// Package login keeps the tokens of an agent's browser login outside the sandbox.
// They are caught on their way in, and the agent gets stand-ins that outlast every refresh.
package login

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/policy"
)

// Tokens are one login. They are stored as JSON.
type Tokens struct {
	Access  string `json:"access,omitempty"`
	Refresh string `json:"refresh,omitempty"`
	ID      string `json:"id,omitempty"`
	// Key is an API key that the login has been used to make.
	Key     string    `json:"key,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Scope   string    `json:"scope,omitempty"`
	Plan    string    `json:"plan,omitempty"`
}

type document = map[string]any

// Service is how one agent signs in.
type Service struct {
	// Pages are where the browser is sent.
	Pages []string
	// File holds the agent's login, in Folder of the home. On the host, Variable may name another folder.
	Folder, Variable, File string
	// KeyVariable passes Key to the agent.
	KeyVariable string

	// tokenRoute and keyRoute are a host and a path. hosts get the access token.
	tokenRoute, keyRoute string
	hosts                []policy.Host
	// scope tells the agent's own login from another at the same route.
	scope                   string
	accessPrefix, keyPrefix string
	// part is the login's key in a File that holds other things too.
	part  string
	read  func(document) Tokens
	write func(document, Tokens)
}

// For returns an agent's, or nil.
func For(agent string) *Service {
	switch agent {
	case "claude":
		return &Service{
			Pages:  []string{"https://claude.ai/oauth/authorize", "https://claude.com/cai/oauth/authorize", "https://platform.claude.com/oauth/authorize"},
			Folder: ".claude", Variable: "CLAUDE_CONFIG_DIR", File: ".credentials.json", KeyVariable: "ANTHROPIC_API_KEY",
			tokenRoute: "platform.claude.com/v1/oauth/token", keyRoute: "api.anthropic.com/api/oauth/claude_cli/create_api_key",
			hosts: []policy.Host{"api.anthropic.com"}, accessPrefix: "sk-ant-oat01-", keyPrefix: "sk-ant-api03-", part: "claudeAiOauth", read: readClaude, write: writeClaude,
		}
	case "codex":
		return &Service{
			Pages: []string{"https://auth.openai.com/oauth/authorize"}, Folder: ".codex", Variable: "CODEX_HOME", File: "auth.json",
			tokenRoute: "auth.openai.com/oauth/token", hosts: []policy.Host{"chatgpt.com", "api.openai.com"}, keyPrefix: "sk-", read: readCodex, write: writeCodex,
		}
	case "gemini":
		return &Service{
			Pages: []string{"https://accounts.google.com/o/oauth2/v2/auth"}, Folder: ".gemini", File: "oauth_creds.json",
			tokenRoute: "oauth2.googleapis.com/token", hosts: []policy.Host{"cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
			scope: "cloud-platform", read: readGemini, write: writeGemini,
		}
	}
	return nil
}

// IsPage reports whether a URL is one of Pages, for the agent's own login.
func (s *Service) IsPage(address string) bool {
	page, query, _ := strings.Cut(address, "?")
	values, err := url.ParseQuery(query)
	return err == nil && slices.Contains(s.Pages, page) && len(values["redirect_uri"]) == 1 && len(values["scope"]) <= 1 && strings.Contains(values.Get("scope"), s.scope)
}

func text(doc document, key string) string {
	value, _ := doc[key].(string)
	return value
}

// moment reads a time since 1970, in these units.
func moment(doc document, key string, unit time.Duration) time.Time {
	if count, _ := doc[key].(float64); count > 0 {
		return time.UnixMilli(int64(count) * unit.Milliseconds())
	}
	return time.Time{}
}

// part returns an object of doc, which it makes if need be.
func part(doc document, key string) document {
	inner, found := doc[key].(document)
	if !found {
		inner = document{}
		doc[key] = inner
	}
	return inner
}

func isJWT(token string) bool {
	return strings.HasPrefix(token, "eyJ") && strings.Count(token, ".") == 2
}

func claims(token string) document {
	doc := document{}
	if isJWT(token) {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
		_ = json.Unmarshal(payload, &doc) // without them, the agent refreshes
	}
	if doc == nil {
		return document{}
	}
	return doc
}

func readClaude(doc document) Tokens {
	own := part(doc, "claudeAiOauth")
	t := Tokens{Access: text(own, "accessToken"), Refresh: text(own, "refreshToken"), Expires: moment(own, "expiresAt", time.Millisecond), Plan: text(own, "subscriptionType")}
	scopes, _ := own["scopes"].([]any)
	for _, scope := range scopes {
		name, _ := scope.(string)
		t.Scope = strings.TrimSpace(t.Scope + " " + name)
	}
	return t
}

func writeClaude(doc document, t Tokens) {
	own := part(doc, "claudeAiOauth")
	own["accessToken"], own["refreshToken"], own["expiresAt"], own["scopes"] = t.Access, t.Refresh, max(t.Expires.UnixMilli(), 1), strings.Fields(t.Scope)
	if t.Plan != "" {
		own["subscriptionType"] = t.Plan
	}
}

func readCodex(doc document) Tokens {
	own := part(doc, "tokens")
	access := text(own, "access_token")
	return Tokens{Access: access, Refresh: text(own, "refresh_token"), ID: text(own, "id_token"), Expires: moment(claims(access), "exp", time.Second)}
}

func writeCodex(doc document, t Tokens) {
	own := part(doc, "tokens")
	own["access_token"], own["refresh_token"], own["id_token"] = t.Access, t.Refresh, t.ID
	if account := text(part(claims(t.ID), "https://api.openai.com/auth"), "chatgpt_account_id"); account != "" {
		own["account_id"] = account
	}
	doc["last_refresh"] = time.Now().UTC().Format(time.RFC3339)
}

func readGemini(doc document) Tokens {
	return Tokens{
		Access: text(doc, "access_token"), Refresh: text(doc, "refresh_token"), ID: text(doc, "id_token"),
		Expires: moment(doc, "expiry_date", time.Millisecond), Scope: text(doc, "scope"),
	}
}

func writeGemini(doc document, t Tokens) {
	doc["access_token"], doc["refresh_token"], doc["id_token"] = t.Access, t.Refresh, t.ID
	doc["expiry_date"], doc["scope"], doc["token_type"] = max(t.Expires.UnixMilli(), 1), t.Scope, "Bearer"
}
