package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch/internal/secret"
)

// Parsers quote the text that they stumble on, so their errors are not passed on.
var errUnreadable = errors.New("it cannot be parsed, so its credentials cannot be removed")

var (
	// variableName matches a value that only says where a credential is: $KEY, ${KEY}, {env:KEY}, MY_KEY.
	variableName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(Bearer )?(\$\w+|\$\{\w+\}|\{env:\w+\}|[A-Z]+(_[A-Z]+)+)$`)
	})
	// jsonNoise matches a string, to be kept, or a comment.
	jsonNoise = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`"(?:[^"\\]|\\.)*"|//[^\n]*|/\*(?s:.*?)\*/`)
	})
	jsonLastComma = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(?:[^"\\]|\\.)*"|,\s*[}\]]`) })
)

func cleanJSON(data []byte, onlyStateKeys bool, isSecret func(string) bool) ([]byte, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !json.Valid(data) {
		data = jsonNoise().ReplaceAllFunc(data, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return nil
		})
		data = jsonLastComma().ReplaceAllFunc(data, func(match []byte) []byte { return bytes.TrimPrefix(match, []byte(",")) })
	}
	var settings map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&settings) != nil {
		return nil, errUnreadable
	}
	if onlyStateKeys {
		maps.DeleteFunc(settings, func(key string, _ any) bool { return !slices.Contains(claudeStateKeys, key) })
	}
	cleaner{isSecret}.table(settings)
	out, err := json.MarshalIndent(settings, "", "  ")
	return append(out, '\n'), err
}

func cleanTOML(data []byte, isSecret func(string) bool) ([]byte, error) {
	var settings map[string]any
	if toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &settings) != nil {
		return nil, errUnreadable
	}
	cleaner{isSecret}.table(settings)
	return toml.Marshal(settings)
}

// cleaner removes credentials from parsed settings, by name and by shape.
type cleaner struct{ isSecret func(string) bool }

func (c cleaner) table(table map[string]any) {
	for name, value := range table {
		if c.isSecret(name) || !c.keep(name, value) {
			delete(table, name)
		} else if list, isList := value.([]any); isList {
			table[name] = c.list(name, list)
		}
	}
}

// list also judges an argument by the flag before it, as in ["--token", "..."].
func (c cleaner) list(name string, items []any) []any {
	kept, flag := []any{}, ""
	for _, item := range items {
		if c.keep(name+" "+flag, item) {
			if inner, isList := item.([]any); isList {
				item = c.list(name, inner)
			}
			kept = append(kept, item)
		}
		if flag, _ = item.(string); !strings.HasPrefix(flag, "-") || strings.Contains(flag, "=") {
			flag = ""
		}
	}
	return kept
}

func (c cleaner) keep(name string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		c.table(value)
	case string:
		if c.isSecret(value) {
			return false
		}
		return variableName().MatchString(value) || !secret.NameSuggestsCredential(name) && !embedsCredential(value)
	}
	return true
}

// embedsCredential finds a password in a URL, TOKEN=value, and "Authorization: value".
func embedsCredential(text string) bool {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'?&", r) })
	for i, word := range words {
		if address, err := url.Parse(word[strings.LastIndex(word, "=")+1:]); err == nil && address.User != nil {
			if _, hasPassword := address.User.Password(); hasPassword {
				return true
			}
		}
		name, value, assigns := strings.Cut(word, "=")
		if strings.EqualFold(word, "Bearer") && i+1 < len(words) {
			name, value, assigns = word, words[i+1], true
		}
		if assigns && value != "" && secret.NameSuggestsCredential(name) && !variableName().MatchString(value) {
			return true
		}
	}
	return false
}
