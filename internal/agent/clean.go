package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Parsers quote the text that they stumble on, so their errors are not passed on.
var errUnreadable = errors.New("it cannot be parsed, so its credentials cannot be removed")

var (
	// jsonNoise matches a string, to be kept, or a comment.
	jsonNoise     = lazyRegexp(`"(?:[^"\\]|\\.)*"|//[^\n]*|/\*(?s:.*?)\*/`)
	jsonLastComma = lazyRegexp(`"(?:[^"\\]|\\.)*"|,\s*[}\]]`)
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
	out, err := json.MarshalIndent(inOrder{settings, data}, "", "  ")
	return append(out, '\n'), err
}

// inOrder encodes value with its keys in the order that they have in source,
// which decides between opencode's permission rules.
type inOrder struct {
	value  any
	source json.RawMessage
}

func (o inOrder) MarshalJSON() ([]byte, error) {
	table, _ := o.value.(map[string]any)
	if len(table) == 0 {
		return json.Marshal(o.value)
	}
	decoder := json.NewDecoder(bytes.NewReader(o.source))
	if _, err := decoder.Token(); err != nil {
		return nil, errUnreadable
	}
	sources, offsets := map[string]json.RawMessage{}, map[string]int64{}
	for decoder.More() {
		var source json.RawMessage
		token, err := decoder.Token()
		if err != nil || decoder.Decode(&source) != nil {
			return nil, errUnreadable
		}
		name, _ := token.(string)
		sources[name], offsets[name] = source, decoder.InputOffset()
	}
	var members [][]byte
	for _, name := range slices.SortedFunc(maps.Keys(table), func(a, b string) int { return cmp.Compare(offsets[a], offsets[b]) }) {
		member, err := json.Marshal(map[string]inOrder{name: {table[name], sources[name]}})
		if err != nil {
			return nil, err
		}
		members = append(members, member[1:len(member)-1])
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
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
		label := name
		if variable, isPair := table["name"].(string); isPair && name == "value" {
			label = variable
		}
		if c.isSecret(name) || !c.keep(label, value) {
			delete(table, name)
		} else if list, isList := value.([]any); isList {
			table[name] = c.list(name, list)
		}
	}
}

// list also judges an argument by the flag before it, as in ["--token", "..."].
// The flag goes with its argument, or it would take the next one instead.
func (c cleaner) list(name string, items []any) []any {
	kept, flag := []any{}, ""
	for _, item := range items {
		text, _ := item.(string)
		if strings.HasPrefix(text, "-") {
			flag = ""
		}
		if c.keep(name, item) && !isCredentialFlag(flag, text) {
			if inner, isList := item.([]any); isList {
				item = c.list(name, inner)
			}
			kept = append(kept, item)
		} else if flag != "" && len(kept) > 0 && kept[len(kept)-1] == flag && (namesCredential(flag) || assignment().MatchString(text)) {
			kept = kept[:len(kept)-1]
		}
		if flag = text; !strings.HasPrefix(flag, "-") || strings.Contains(flag, "=") {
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
		return !c.isSecret(value) && !isCredential(name, value) && !embedsCredential(value)
	}
	return true
}
