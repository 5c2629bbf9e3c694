package gate

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/secret"
)

var base64Forms = []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding}

// secrets are those bound to one connection's host.
type secrets struct {
	conn     *connection
	bound    []secret.Secret
	patterns []pattern
	recorded sync.Map // names of the secrets whose use is on record
}

func secretsFor(c *connection) *secrets {
	s := &secrets{conn: c}
	for _, candidate := range c.gate.Secrets {
		if candidate.BoundTo(c.to) {
			s.bound = append(s.bound, candidate)
			s.patterns = append(s.patterns, patternsFor(candidate)...)
		}
	}
	if len(s.bound) == 0 {
		return nil
	}
	// Longest first, in case one secret contains another.
	slices.SortStableFunc(s.patterns, func(a, b pattern) int { return len(b.actual) - len(a.actual) })
	return s
}

func (s *secrets) scrubber() *scrubber {
	if s == nil {
		return nil
	}
	return &scrubber{patterns: s.patterns}
}

// swap returns a header's value with real secrets for stand-ins. Only
// credential headers qualify: a host may store or publish the others.
func (s *secrets) swap(name, value string, encrypted bool) (string, *answer) {
	if !secret.NameSuggestsCredential(name) || strings.EqualFold(name, "Idempotency-Key") {
		return value, nil
	}
	for _, bound := range s.bound {
		swapped := replaceEncoded(value, bound.StandIn, bound.Reveal())
		if swapped == value {
			continue
		}
		if withdrawn := s.conn.gate.Withdrawn; withdrawn != nil && withdrawn(bound.Name, s.conn.to) {
			return "", s.conn.refusal(KindRequest, "secret "+bound.Name, "the sandbox no longer has this secret", "")
		}
		if !encrypted && !bound.Cleartext && !s.conn.addr.Addr().IsLoopback() {
			return "", s.conn.refusal(KindRequest, "secret "+bound.Name, "the secret would cross the network without TLS; use https", "")
		}
		if _, again := s.recorded.LoadOrStore(bound.Name, true); !again {
			s.conn.gate.Record(Decision{Kind: KindSecret, To: s.conn.to, Allowed: true, Rule: "secret " + bound.Name})
		}
		value = swapped
	}
	return value, nil
}

// replaceEncoded replaces standIn in text, and keeps the encoding that it is
// found in: none, percent-encoding, or base64 as in Basic authentication.
func replaceEncoded(text, standIn, actual string) string {
	text = strings.ReplaceAll(text, standIn, actual)
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t,;:\"", r) }) {
		if len(word) < len(standIn) {
			continue
		}
		// In a cookie or a parameter, the value follows the first =.
		_, value, _ := strings.Cut(word, "=")
		for _, encoded := range []string{word, value} {
			if swapped, found := replaceInside(encoded, standIn, actual); found {
				text = strings.Replace(text, encoded, swapped, 1)
				break
			}
		}
	}
	return text
}

func replaceInside(encoded, standIn, actual string) (string, bool) {
	if swapped, found := replaceInBase64(encoded, standIn, actual); found {
		return swapped, true
	}
	plain, err := url.PathUnescape(encoded)
	if err != nil || plain == encoded {
		return "", false
	}
	if strings.Contains(plain, standIn) {
		return url.QueryEscape(strings.ReplaceAll(plain, standIn, actual)), true
	}
	swapped, found := replaceInBase64(plain, standIn, actual)
	return url.QueryEscape(swapped), found
}

func replaceInBase64(encoded, standIn, actual string) (string, bool) {
	for _, form := range base64Forms {
		if plain, err := form.DecodeString(encoded); err == nil && strings.Contains(string(plain), standIn) {
			return form.EncodeToString([]byte(strings.ReplaceAll(string(plain), standIn, actual))), true
		}
	}
	return "", false
}
