package models

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
)

// style is one provider's API, which others imitate.
type style struct {
	agent.Style
	// The real key goes in header, after scheme.
	header, scheme string
	// version is the start of each route that the provider's own SDK takes as a part of the base URL.
	version string
	// spends matches the "METHOD /path" of what uses tokens, and free that of the other model routes. Whatever reads or
	// keeps things at the provider is in neither, since all members share one account there.
	spends, free *regexp.Regexp
	// failure is an error as the provider would word it.
	failure func(status int, message string) object
}

type object = map[string]any

// modelName cannot be . or .., nor hold an escape.
const modelName = `[A-Za-z0-9][\w.@-]{0,199}`

func routes(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(` + pattern + `)$`) }

var styles = []style{
	{
		Style: agent.Styles()[0], header: "X-Api-Key", failure: anthropicFailure,
		spends: routes(`POST /v1/messages`),
		free:   routes(`POST /v1/messages/count_tokens|GET /v1/models(/` + modelName + `)?`),
	},
	{
		Style: agent.Styles()[1], header: "Authorization", scheme: "Bearer ", version: "/v1", failure: openAIFailure,
		spends: routes(`POST /v1/(chat/completions|completions|embeddings|responses|responses/compact)`),
		free:   routes(`POST /v1/responses/input_tokens|GET /v1/models(/` + modelName + `)?`),
	},
	{
		Style: agent.Styles()[2], header: "X-Goog-Api-Key", failure: geminiFailure,
		spends: routes(`POST /v1(beta)?/models/` + modelName + `:(generateContent|streamGenerateContent|embedContent|batchEmbedContents)`),
		free:   routes(`POST /v1(beta)?/models/` + modelName + `:countTokens|GET /v1(beta)?/models(/` + modelName + `)?`),
	},
}

func styleNamed(name string) (*style, error) {
	if i := slices.IndexFunc(styles, func(s style) bool { return s.Name == name }); i >= 0 {
		return &styles[i], nil
	}
	return nil, hint.Because(hint.NotFound, fmt.Errorf("there is no style %.40q", name), "the styles are anthropic, openai and gemini")
}

func anthropicFailure(status int, message string) object {
	kind := map[int]string{
		http.StatusBadRequest: "invalid_request_error", http.StatusUnauthorized: "authentication_error", http.StatusForbidden: "permission_error",
		http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	}[status]
	return object{"type": "error", "error": object{"type": cmp.Or(kind, "api_error"), "message": message}}
}

func openAIFailure(status int, message string) object {
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	code := map[int]any{http.StatusUnauthorized: "invalid_api_key", http.StatusTooManyRequests: "rate_limit_exceeded"}[status]
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": code}}
}

func geminiFailure(status int, message string) object {
	kind := map[int]string{
		http.StatusUnauthorized: "UNAUTHENTICATED", http.StatusForbidden: "PERMISSION_DENIED", http.StatusTooManyRequests: "RESOURCE_EXHAUSTED",
		http.StatusInternalServerError: "INTERNAL", http.StatusBadGateway: "UNAVAILABLE", http.StatusServiceUnavailable: "UNAVAILABLE",
	}[status]
	return object{"error": object{"code": status, "message": message, "status": cmp.Or(kind, "INVALID_ARGUMENT")}}
}
