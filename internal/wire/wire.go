// Package wire has the bodies of hutchd's own API that package hutch has no type for. Fields are only ever added.
package wire

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// NoticeHeader carries, percent-encoded, each thing that a person should know of a request.
const NoticeHeader = "Hutch-Notice"

// LinkProtocol is what a connection is upgraded to, in order to reach a sandbox's keeper.
const LinkProtocol = "hutch-link/1"

// Problem is an error, as in RFC 9457.
type Problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
	Reason string `json:"reason,omitempty" doc:"Never changes, like not-found, exists, conflict, flagged or denied. Otherwise it is invalid, or for a 5xx failed."`
	// Hints are next steps for a person, and Paths the files or refs that it concerns.
	Hints []string `json:"hints,omitempty"`
	Paths []string `json:"paths,omitempty"`
}

// Policy has the keys of hutch.toml, which are the names of the flags.
type Policy map[string]any

// Encode returns what p sets.
func Encode(p policy.Policy) Policy {
	out := Policy{}
	for _, key := range policy.Keys() {
		values := p.Get(key.Name)
		if len(values) == 0 {
			continue
		}
		switch key.Zero.(type) {
		case []string:
			out[key.Name] = values
		case bool:
			out[key.Name] = true
		default:
			out[key.Name] = values[0]
		}
	}
	return out
}

// Decode takes values as package json has read them.
func (p Policy) Decode() (out policy.Policy, err error) {
	var known []string
	for _, key := range policy.Keys() {
		known = append(known, key.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(p)) {
		if !slices.Contains(known, name) {
			return out, hint.Wrap(fmt.Errorf("a policy has no key %.40q", name), "its keys are those of hutch.toml, such as "+cmp.Or(hint.Nearest(fmt.Sprintf("%.40s", name), known), "allow"))
		}
		value := p[name]
		if number, is := value.(float64); is {
			value = strconv.FormatFloat(number, 'f', -1, 64)
		}
		if err := out.Set(name, value); err != nil {
			return out, fmt.Errorf("%s: %w", name, err)
		}
	}
	// Set drops the space around a text, which in a variable counts.
	if entries, is := p["env"].([]any); is {
		for i, entry := range entries {
			out.Env[i] = fmt.Sprint(entry)
		}
	}
	return out, nil
}

// Create asks for a lasting sandbox.
type Create struct {
	Name      string `json:"name,omitempty" maxLength:"200" doc:"By default a new one, which the Idempotency-Key decides if there is one."`
	Policy    Policy `json:"policy,omitempty" doc:"The keys of hutch.toml."`
	IfMissing bool   `json:"if_missing,omitempty" doc:"If the name exists, return that sandbox as it is."`
	Seed      string `json:"seed,omitempty" doc:"A scope of the vault whose secrets it gets."`
	Lease     int    `json:"lease,omitempty" minimum:"0" maximum:"31536000" doc:"Remove it after this many seconds without a command, a file or a change."`
}

// Approval lists the flagged changes that may be merged. Any other stops the merge.
type Approval struct {
	Approved []Flag `json:"approved,omitempty" doc:"Flags, as the diff has them."`
}

// Flag is package hutch's.
type Flag struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	Why  string `json:"why"`
}

// Set changes a policy.
type Set struct {
	Policy Policy   `json:"policy,omitempty" doc:"Lists add up."`
	Reset  []string `json:"reset,omitempty" doc:"Keys that first go back to their defaults."`
	Approval
}

// Merge says how to merge a copy.
type Merge struct {
	Squash    bool   `json:"squash,omitempty"`
	ToBranch  string `json:"to_branch,omitempty"`
	CopyLimit string `json:"copy_limit,omitempty"`
	Approval
}

// Rule is a host or a request.
type Rule struct {
	Rule   string `json:"rule" minLength:"1" maxLength:"2048"`
	Always bool   `json:"always,omitempty" doc:"With allow: for every sandbox of the project too."`
}

// Named names something new.
type Named struct {
	Name string `json:"name" minLength:"1" maxLength:"500"`
}

// Explain asks what a policy would give.
type Explain struct {
	Policy Policy `json:"policy,omitempty"`
}

// Secret is a value to store. None is ever sent back.
type Secret struct {
	Value string   `json:"value" maxLength:"65536"`
	Hosts []string `json:"hosts,omitempty"`
	File  string   `json:"file,omitempty"`
}

// Page is part of a list. Next, if it is set, is the after of the next.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// Line is one of a stream of JSON lines. The last may be an Error. One with neither only keeps the connection open.
type Line[T any] struct {
	Item  *T       `json:"item,omitempty"`
	Error *Problem `json:"error,omitempty"`
}

// Output is a piece of a log.
type Output struct {
	ID   int    `json:"id"`
	Data []byte `json:"data"`
}

// The Reasons of a Problem that package hutch has none for: the request's fault, or the server's.
const Invalid, Failed = "invalid", "failed"
