package models

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/testkit"
)

func TestAKeyIsRenewedWellBeforeItExpires(t *testing.T) {
	const day = 24 * time.Hour
	s, start := signer{[]byte("made up"), "member", "dev", 0}, time.Now()
	first := s.renewed("", start)
	if s.renewed(first, start.Add(14*day)) != first {
		t.Error("it was replaced early")
	}
	second := s.renewed(first, start.Add(15*day))
	testkit.Check(t, errors.Join(s.check(first, start.Add(29*day)), s.check(second, start.Add(44*day))))
	if err := s.check(first, start.Add(30*day)); !strings.Contains(fmt.Sprint(err), "expired") {
		t.Errorf("after 30 days: %v", err)
	}
}

func TestNoChangeOfAKeyPasses(t *testing.T) {
	s, now := signer{[]byte("made up"), "member", "dev", 3}, time.Now()
	key := s.renewed("", now)
	testkit.Check(t, s.check(key, now))
	for i := range key {
		for _, changed := range []string{key[:i], key[:i] + string(key[i]^1) + key[i+1:], key[:i] + "\n" + key[i:]} {
			if s.check(changed, now) == nil {
				t.Errorf("%q passed", changed)
			}
		}
	}
	for _, other := range []signer{{[]byte("another"), "member", "dev", 3}, {s.secret, "memberd", "ev", 3}, {s.secret, "member", "dev", 4}} {
		if other.check(key, now) == nil {
			t.Errorf("it passed for %v", other)
		}
	}
}

func TestOnlyModelRoutesPass(t *testing.T) {
	for route, want := range map[string]string{
		"POST /v1/messages": "anthropic", "POST /v1/messages/count_tokens": "anthropic", "POST /v1/responses": "openai",
		"GET /v1/models/a-1.5": "anthropic openai gemini", "POST /v1beta/models/g-2.5:streamGenerateContent": "gemini",
		"GET /v1/messages": "", "POST /v1/messages/batches": "", "GET /v1/responses/resp_1": "", "GET /v1/chat/completions": "", "DELETE /v1/models/a": "",
		"GET /v1/models/..": "", "GET /v1/models/a%2F..%2F..%2Ffiles": "", "POST /v1beta/models/g:batchGenerateContent": "", "GET /v1/organizations/api_keys": "",
	} {
		var got []string
		for _, s := range styles {
			if s.spends.MatchString(route) || s.free.MatchString(route) {
				got = append(got, s.Name)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s is a route of %v", route, got)
		}
	}
}

func TestTheMeterReadsEachStyleInAnyPieces(t *testing.T) {
	const anthropicStart = `event: message_start
data: {"message":{"usage":{"input_tokens":3,"cache_creation_input_tokens":20,"cache_read_input_tokens":100,"output_tokens":1}}}

: a comment with one "
data: {"delta":{"text":"\\\" \"usage\":{\"output_tokens\":999} \\"}}
`
	for name, c := range map[string]struct {
		reply  string
		broken bool
		want   string
	}{
		"anthropic":      {anthropicStart + `data: {"usage":{"input_tokens":null,"output_tokens":40}}`, false, "123 40 100"},
		"cut short":      {anthropicStart + strings.Repeat("data: {}\n", 5), true, "123 7 100"},
		"a tool's input": {`{"content":[{"input":{"usage":{"output_tokens":999}}}],"usage":{"input_tokens":1,"output_tokens":2}}`, false, "1 2 0"},
		"responses":      {`data: {"response":{"usage":null}}` + "\n" + `data: {"response":{"usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":4},"output_tokens":2}}}`, false, "9 2 4"},
		"gemini's list":  {`[{"usageMetadata": {"promptTokenCount": 8}},` + "\n" + `{"usageMetadata" :` + "\n" + `{"promptTokenCount": 8, "cachedContentTokenCount": 5, "candidatesTokenCount": 2}}]`, false, "8 2 5"},
		"no report":      {"data: {\"choices\":[{}]}\ndata: {}\ndata: [DONE]\n", false, "100 2 0"},
		"nonsense":       {`{"usage":{"input_tokens":-5,"output_tokens":9000000000000000000}}`, false, "0 4294967296 0"},
		"too long":       {`{"usage":{"input_tokens":1,"a":"` + strings.Repeat("a", maxReport) + `"}}`, false, "100 1 0"},
	} {
		for _, size := range []int{1, 7, len(c.reply)} {
			var m meter
			for piece := range slices.Chunk([]byte(c.reply), size) {
				_, _ = m.Write(piece)
			}
			if u := m.total(400, !c.broken); fmt.Sprint(u.Input, u.Output, u.Cached) != c.want {
				t.Errorf("%s, in pieces of %d: %+v, want %s", name, size, u, c.want)
			}
		}
	}
}

func TestRequestsDrainAwayAtTheQuotasRate(t *testing.T) {
	var b budget
	start := time.Now()
	wait := func(perMinute int, after time.Duration) time.Duration {
		err := b.enter(t.Context(), nil, "member", team.Quota{RequestsPerMinute: perMinute}, start.Add(after))
		if refused, is := errors.AsType[*refusal](err); is {
			return refused.wait.Round(time.Second)
		}
		return 0
	}
	if got := fmt.Sprint(wait(2, 0), wait(2, 0), wait(2, 0), wait(2, 20*time.Second), wait(2, 31*time.Second)); got != "0s 0s 30s 10s 0s" {
		t.Errorf("the waits are %s", got)
	}
	for range 10 * maxAtOnce {
		wait(0, 0)
	}
	if b.leave(); b.underWay != maxAtOnce-1 || wait(0, 0) != 0 {
		t.Errorf("%d are under way", b.underWay)
	}
}
