//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

type toolCall struct {
	name  string
	input map[string]any
}

// model is a mock of Anthropic's Messages API that makes its calls in turn, then says "all done".
type model struct {
	testkit.Server
	calls []toolCall
	// choose, if set, returns those of a request's conversation. It may wait.
	choose func(request string) []toolCall

	mu   sync.Mutex
	keys map[string]bool
	// transcript is the last request of the conversation, with every tool's result.
	transcript string
}

func newModel(t *testing.T, calls ...toolCall) *model {
	m := &model{calls: calls, keys: map[string]bool{}}
	m.Server = testkit.ServeTLS(t, m.serve)
	return m
}

func (m *model) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var request struct{ Tools []any }
	if r.URL.Path != "/v1/messages" || json.Unmarshal(body, &request) != nil {
		http.NotFound(w, r)
		return
	}
	calls := m.calls
	if m.choose != nil {
		calls = m.choose(string(body))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys[r.Header.Get("X-Api-Key")] = true
	turn := len(calls)
	if len(request.Tools) > 0 {
		m.transcript, turn = string(body), strings.Count(string(body), `"tool_use_id":`)
	}

	type object = map[string]any
	block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "all done"}, "end_turn"
	if turn < len(calls) {
		input, _ := json.Marshal(calls[turn].input)
		block = object{"type": "tool_use", "id": fmt.Sprint("toolu_", turn), "name": calls[turn].name, "input": object{}}
		delta, stop = object{"type": "input_json_delta", "partial_json": string(input)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range []object{
		{"type": "message_start", "message": object{
			"id": fmt.Sprint("msg_", turn), "type": "message", "role": "assistant", "model": "mock", "content": []any{}, "usage": usage,
		}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	} {
		data, _ := json.Marshal(event)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], data)
		_ = http.NewResponseController(w).Flush()
	}
}
