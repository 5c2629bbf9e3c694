package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

// Choices are the values of the flags that take one of a few, the tightest first.
var Choices = map[string][]string{
	"isolation": {"max", "strict", "basic"},
	"workspace": {"private", "readonly", "copy", "live"},
	"net":       {"off", "list", "ask", "open"},
	"login":     {"own", "host"},
	"github":    {"read", "pr"},
}

// Key is a flag as a file has it.
type Key struct {
	Name string
	// Zero is a string, a []string, a bool or a time.Duration.
	Zero any
}

// Keys lists them in Policy's order.
func Keys() (keys []Key) {
	for name, value := range new(Policy).flags() {
		keys = append(keys, Key{name, value.Interface()})
	}
	return keys
}

// Get returns a flag's values as text. There is none if it is not set.
func (p Policy) Get(flag string) []string {
	field := maps.Collect(p.flags())[flag]
	if list, isList := field.Interface().([]string); isList || field.IsZero() {
		return list
	}
	if span, isTime := field.Interface().(time.Duration); isTime && span < 0 {
		return []string{"never"}
	}
	return []string{fmt.Sprint(field)}
}

// Only returns p with just these flags.
func (p Policy) Only(flags ...string) Policy {
	for name, value := range p.flags() {
		if !slices.Contains(flags, name) {
			value.SetZero()
		}
	}
	return p
}

// Set takes a flag's value as TOML gives it. One item will do for a list, and a number for text.
func (p *Policy) Set(flag string, value any) error {
	field := maps.Collect(p.flags())[flag]
	switch field.Interface().(type) {
	case bool:
		on, isBool := value.(bool)
		if !isBool {
			return errors.New("it takes true or false, without quotes")
		}
		field.SetBool(on)
	case []string:
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		list := make([]string, len(items))
		for i, item := range items {
			if list[i] = scalar(item); list[i] == "" {
				return errors.New(`it takes a list of texts that are not empty, like ["one", "two"]`)
			}
		}
		field.Set(reflect.ValueOf(list))
	case time.Duration:
		span, err := time.ParseDuration(scalar(value))
		if value != "never" && value != "off" && (err != nil || span < 0) {
			return errors.New(`it takes a time with a unit, like "90s" or "15m"`)
		}
		if span == 0 && flag != "timeout" {
			span = -1 // never, since 0 stands for the default
		}
		field.SetInt(int64(span))
	default:
		if field.SetString(scalar(value)); field.IsZero() {
			return errors.New("it takes one text in quotes, or a number")
		}
	}
	return p.Only(flag).Check()
}

func scalar(value any) string {
	switch value.(type) {
	case string, int64, float64:
		return strings.TrimSpace(fmt.Sprint(value))
	}
	return ""
}

// CheckChoice passes any value of a flag that has no Choices.
func CheckChoice(flag, value string) error {
	if choices := Choices[flag]; choices != nil && value != "" && !slices.Contains(choices, value) {
		return hint.Wrap(fmt.Errorf("--%s cannot be %.40q", flag, value), "it takes "+strings.Join(choices, ", "))
	}
	return nil
}

// Check finds the mistakes that need no look at the machine.
func (p Policy) Check() error {
	_, err := p.Limits(Limits{})
	for flag, field := range p.flags() {
		err = cmp.Or(err, CheckChoice(flag, field.String()))
	}
	for _, list := range slices.Concat(p.Allow, p.Deny) {
		for _, text := range SplitRules(list) {
			if _, bad := ParseRule(text); bad != nil && !strings.HasPrefix(strings.TrimSpace(text), "@") {
				return fmt.Errorf("%.300s: %w", WithoutLogin(text), bad)
			}
		}
	}
	if slices.ContainsFunc(p.Hide, func(path string) bool { return strings.Contains(path, "**") }) {
		return hint.Wrap(errors.New("** would take a walk of the whole project at each start"), `name each depth, like ["*.pem", "*/*.pem"]`)
	}
	for _, text := range p.Routes {
		_, bad := ParseRoute(text)
		err = cmp.Or(err, bad)
	}
	for _, text := range p.Secrets {
		_, _, bad := ParseSecret(text)
		err = cmp.Or(err, bad)
	}
	for _, text := range p.Publish {
		if _, bad := ParsePort(text); text != AutoPorts {
			err = cmp.Or(err, bad)
		}
	}
	return err
}

// WithoutLogin makes a URL that was given for a host safe to quote.
func WithoutLogin(text string) string {
	if scheme, rest, isURL := strings.Cut(text, "://"); isURL {
		authority, _, _ := strings.Cut(rest, "/")
		return scheme + "://" + rest[strings.LastIndex(authority, "@")+1:]
	}
	return text
}
