package gate

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/secret"
)

var base64Forms = []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding}

// secretsNow returns those that are bound to the connection's host. Their values stay concealed for as long as it lasts.
func (c *connection) secretsNow(rules *followed) (bound []secret.Secret) {
	all := rules.Secrets
	for _, m := range rules.Mediators {
		if m.Secrets != nil && m.serves(c.to) {
			all = slices.Concat(all, m.Secrets())
		}
	}
	for _, s := range all {
		if s.BoundTo(c.to) {
			bound = append(bound, s)
			c.conceal(s)
		}
	}
	return bound
}

func (c *connection) conceal(s secret.Secret) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.concealed = c.concealed.With(s)
}

// scrubber is nil if nothing is concealed.
func (c *connection) scrubber() *secret.Scrubber {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.concealed.Scrubber()
}

// swap returns a header's value with real secrets for stand-ins. Only
// credential headers qualify: a host may store or publish the others.
func (a *admitted) swap(name, value string, encrypted bool) (string, *answer) {
	if len(a.secrets) == 0 || !secret.NameSuggestsCredential(name) || strings.EqualFold(name, "Idempotency-Key") {
		return value, nil
	}
	c := a.conn
	for _, bound := range a.secrets {
		swapped := replaceEncoded(value, bound.StandInIn(value), bound.Reveal())
		if swapped == value {
			continue
		}
		if !encrypted && !bound.Cleartext && !c.addr.Addr().IsLoopback() {
			return "", c.refusal(KindRequest, "secret "+bound.Name, "the secret would cross the network without TLS; use https", "")
		}
		c.noteUse(bound.Name)
		value = swapped
	}
	return value, nil
}

// addHeaders sets those that the rules have for the host, but never without TLS.
func (a *admitted) addHeaders(set func(name, value string), encrypted bool) {
	if a.headers == nil {
		return
	}
	for _, s := range a.headers.Concealed {
		a.conn.conceal(s)
	}
	if !encrypted {
		return
	}
	for name, value := range a.headers.All {
		a.conn.noteUse("header " + name)
		set(name, value)
	}
}

func (c *connection) noteUse(name string) {
	ruled := slices.ContainsFunc(c.gate.rules.Load().Secrets, func(s secret.Secret) bool { return s.Name == name })
	first := false
	c.commit(func() {
		if first = !slices.Contains(c.recorded, name); first {
			c.recorded = append(c.recorded, name)
		}
		if first && ruled {
			c.used = append(c.used, name)
		}
	})
	if first {
		c.record(Decision{Kind: KindSecret, Allowed: true, Rule: "secret " + name})
	}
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
