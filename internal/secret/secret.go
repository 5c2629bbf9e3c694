// Package secret holds real values outside a sandbox, and makes the stand-ins
// that go inside.
package secret

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// MinLength is the least that can be scrubbed. Anything shorter would mangle ordinary text.
	MinLength = 6
	// MaxLength is about what servers take in a header.
	MaxLength = 16 << 10
	// MaxFile bounds one that is kept as a file.
	MaxFile = 64 << 10
	// minStandInTail keeps a stand-in from occurring in a header by chance.
	minStandInTail = 20
)

// publicPrefixes tell clients what kind of key they hold, so a stand-in keeps
// them. Longer ones come first.
var publicPrefixes = []string{
	"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-", "sk-or-v1-", "sk-", "sk_live_", "sk_test_",
	"github_pat_", "ghp_", "gho_", "ghs_", "ghu_", "glpat-", "npm_", "pypi-", "hf_", "gsk_", "xai-",
	"xoxb-", "xoxp-", "AIza",
}

// Secret is a real value bound to the hosts that may receive it.
type Secret struct {
	Name    string
	StandIn string
	Hosts   []policy.Pattern
	// Cleartext lets the value travel without TLS, as the user's own settings
	// already send it.
	Cleartext bool

	// Signature means that StandIn is the last part of a JWT, and stands for all of it.
	Signature bool

	reveal func() string // fmt and JSON cannot expose a closure's contents
}

// New binds value to hosts. The stand-in depends on scope and name but not on
// the secret part of value, so an agent that remembers it finds it again.
func New(scope, name, value string, hosts []policy.Pattern) (Secret, error) {
	if len(value) < MinLength || len(value) > MaxLength {
		return Secret{}, hint.Wrap(
			fmt.Errorf("secret %s must be %d to %d bytes long", name, MinLength, MaxLength),
			"if it is not secret, pass it as it is with -e "+name)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return Secret{}, hint.Wrap(
			fmt.Errorf("secret %s holds a line break or another control character", name),
			"it has to fit in an HTTP header: check for a stray newline at its end")
	}
	return Secret{Name: name, StandIn: standIn(scope, name, value), Hosts: hosts, reveal: func() string { return value }}, nil
}

// Reveal returns the real value.
func (s Secret) Reveal() string { return s.reveal() }

// BoundTo reports whether the value may be sent to this endpoint.
func (s Secret) BoundTo(to policy.Endpoint) bool {
	return slices.ContainsFunc(s.Hosts, func(p policy.Pattern) bool { return p.Matches(to) })
}

// StandInIn returns the stand-in as text has it.
func (s Secret) StandInIn(text string) string {
	before, _, found := strings.Cut(text, "."+s.StandIn)
	if !s.Signature || !found {
		return s.StandIn
	}
	return before[strings.LastIndexAny(before, " \t=,;:\"")+1:] + "." + s.StandIn
}

// StandIn returns the one for a value that is not known yet, of which prefix is the public start.
func StandIn(scope, name, prefix string) string { return standIn(scope, name, prefix) }

// standIn is as long as value where it can be, so that swapping one for the
// other changes no length on the wire.
func standIn(scope, name, value string) string {
	text := publicPrefix(value) + "hutch"
	length := max(len(value), len(text)+minStandInTail)
	for block := 0; len(text) < length; block++ {
		sum := sha256.Sum256([]byte(scope + "\x00" + name + "\x00" + strconv.Itoa(block)))
		text += strings.ToLower(base32.StdEncoding.EncodeToString(sum[:30]))
	}
	return text[:length]
}

func publicPrefix(value string) string {
	for _, prefix := range publicPrefixes {
		if strings.HasPrefix(value, prefix) {
			return prefix
		}
	}
	return ""
}
