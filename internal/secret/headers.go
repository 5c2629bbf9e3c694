package secret

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// HeadersEntry names the entry of a sandbox's vault that ParseHeaders reads. No policy can name it, since it is no variable's.
	HeadersEntry = "headers:https"

	maxHeaderRules = 64 << 10
	maxHostHeaders = 32
)

// reservedHeaders frame a request, or are what the gate judges it by and relies on to see its reply.
var reservedHeaders = strings.Fields(`Host Connection Keep-Alive Upgrade Expect Te Trailer Transfer-Encoding Content-Length Content-Type
	Content-Encoding Accept-Encoding Sec-Websocket-Extensions Proxy-Authorization Proxy-Connection`)

// Headers are set on each HTTPS request to a host. They have no stand-in, and allow nothing.
type Headers struct {
	Host policy.Pattern
	// All yields the names and the real values.
	All iter.Seq2[string, string]
	// Concealed is what must not come back.
	Concealed []Secret
}

// ParseHeaders reads JSON that maps hosts to names to values. A host with no port means 443. No error has a value in it.
func ParseHeaders(text string) (all []Headers, err error) {
	if len(text) > maxHeaderRules {
		return nil, hint.Wrap(fmt.Errorf("there are over %d KiB of headers", maxHeaderRules>>10), "use *.host for many names")
	}
	var hosts map[string]map[string]string
	if text != "" && json.Unmarshal([]byte(text), &hosts) != nil {
		return nil, hint.Wrap(errors.New("the headers are damaged"), "set them again")
	}
	for _, host := range slices.Sorted(maps.Keys(hosts)) {
		h, err := newHeaders(host, hosts[host])
		if err == nil && slices.ContainsFunc(all, func(other Headers) bool { return other.Host == h.Host }) {
			err = hint.Wrap(errors.New("the host is there twice"), "keep one spelling")
		}
		if err != nil {
			return nil, fmt.Errorf("the headers for %.300q: %w", host, err)
		}
		all = append(all, h)
	}
	return all, nil
}

func newHeaders(host string, fields map[string]string) (h Headers, err error) {
	if h.Host, err = policy.ParsePattern(host); err != nil {
		return h, err
	}
	if h.Host.Port == 0 {
		h.Host.Port = 443
	}
	if len(fields) > maxHostHeaders {
		return h, hint.Wrap(fmt.Errorf("there are over %d", maxHostHeaders), "let the code send those that are not secret")
	}
	for name, value := range fields {
		switch {
		case !httpguts.ValidHeaderFieldName(name) || slices.Contains(reservedHeaders, textproto.CanonicalMIMEHeaderKey(name)):
			return h, hint.Wrap(fmt.Errorf("%.40q cannot be set", name), "name a header like Authorization, not one that describes the connection or the body")
		case len(value) > MaxLength || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
			return h, hint.Wrap(fmt.Errorf("%.40s is over %d KiB, or holds a control character", name, MaxLength>>10), "check for a stray newline at its end")
		}
		// A host may echo a token without its "Bearer".
		value = strings.TrimSpace(value)
		for _, part := range []string{value, value[strings.LastIndex(value, " ")+1:]} {
			if s, err := New("", name, part, nil); err == nil { // or else it is too short to scrub
				h.Concealed = append(h.Concealed, s)
			}
		}
	}
	h.All = maps.All(fields)
	return h, h.Host.CheckOneOwner()
}

// HeadersFor returns those of the host itself, or else of the longest wildcard, or nil.
func HeadersFor(all []Headers, to policy.Endpoint) (best *Headers) {
	for i, h := range all {
		// A wildcard's domain is shorter than any name that it matches.
		if h.Host.Matches(to) && (best == nil || len(h.Host.Host) > len(best.Host.Host)) {
			best = &all[i]
		}
	}
	return best
}
