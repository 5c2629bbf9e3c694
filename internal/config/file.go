package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// ProjectFile is a project's policy.
	ProjectFile = "hutch.toml"
	// MaxFile bounds each of these files.
	MaxFile = 1 << 20
	version = 1
	// maxKeys is far more than there are, and keeps a made-up file from taking long.
	maxKeys       = 500
	servicesTable = "services"
)

// Layer is the policy of one file, or of the flags.
type Layer struct {
	Name   string
	Policy policy.Policy
	// lines says where each key is.
	lines map[string]int
}

// Parse reads a policy file. With namesProject it may have the key project.
func Parse(name string, data []byte, namesProject bool) (Layer, error) {
	l, more := Layer{Name: name}, []string(nil)
	if namesProject {
		more = []string{"project"}
	}
	if _, err := l.parse(data, more); err != nil {
		return l, fmt.Errorf("%s: %w", name, err)
	}
	return l, nil
}

// fileKeys are those that every file may have.
func fileKeys() []string {
	keys := []string{"version", "copy", servicesTable}
	for _, key := range policy.Keys() {
		if key.Name != "policy" && key.Name != "project" {
			keys = append(keys, key.Name)
		}
	}
	return keys
}

// parse returns the file as plain UTF-8. more are the keys that it may have beside fileKeys.
func (l *Layer) parse(data []byte, more []string) ([]byte, error) {
	decoded, err := policy.DecodeText(data)
	if err != nil {
		return nil, hint.Wrap(err, "save it as UTF-8")
	}
	text, values := []byte(decoded), map[string]any{}
	if l.lines, err = keyLines(text); err == nil {
		err = PlaceError(toml.Unmarshal(text, &values))
	}
	if err != nil {
		return nil, hint.Wrap(err, `it is TOML: one KEY = "text" or KEY = ["a", "list"] on each line`)
	}
	if given, has := values["version"]; has && given != int64(version) {
		if number, _ := given.(int64); number > version {
			return nil, hint.Wrap(fmt.Errorf("it is for a newer hutch (version %d)", number), "upgrade hutch")
		}
		return nil, fmt.Errorf("line %d: the version must be %d", l.lines["version"], version)
	}
	known := append(fileKeys(), more...)
	for _, key := range slices.SortedFunc(maps.Keys(values), func(a, b string) int { return l.lines[a] - l.lines[b] }) {
		if err := l.take(key, values[key], known); err != nil {
			return nil, err
		}
	}
	return text, nil
}

func (l *Layer) take(key string, value any, known []string) (err error) {
	table, isTable := value.(map[string]any)
	switch {
	case key == servicesTable:
		return l.takeServices(value)
	case key == "service":
		defined := l.Policy.Services
		err = l.Policy.Set(key, value)
		l.Policy.Services = append(l.Policy.Services, defined...)
	case isTable && slices.ContainsFunc(known, func(name string) bool { return strings.HasPrefix(name, key+".") }):
		for _, inner := range slices.Sorted(maps.Keys(table)) {
			if !slices.Contains(known, key+"."+inner) {
				return l.unknown(key+"."+inner, known)
			}
		}
	case !slices.Contains(known, key) || strings.Contains(key, "."):
		if isTable && len(table) > 0 {
			key += "." + slices.Min(slices.Collect(maps.Keys(table)))
		}
		return l.unknown(key, known)
	case key == "version", key == "copy" && value == false:
	case key == "copy" && (value != true || l.lines["workspace"] != 0):
		err = errors.New("it takes true or false, and cannot stand beside workspace")
	case key == "copy":
		l.Policy.Workspace, l.lines["workspace"] = string(policy.Copy), l.lines[key]
	default:
		err = l.Policy.Set(key, value)
	}
	if err != nil {
		return fmt.Errorf("line %d: %s: %w", l.lines[key], key, err)
	}
	return nil
}

// takeServices turns each table into the text that the flag takes.
func (l *Layer) takeServices(value any) error {
	tables, isTable := value.(map[string]any)
	if !isTable {
		return hint.Wrap(fmt.Errorf("line %d: %s is a table", l.lines[servicesTable], servicesTable), `write service = ["postgres"], or [services.NAME] to define one`)
	}
	l.lines["service"] = cmp.Or(l.lines["service"], l.lines[servicesTable])
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		var definition strings.Builder
		encoder := json.NewEncoder(&definition)
		encoder.SetEscapeHTML(false) // a person must read it before they trust it
		err := encoder.Encode(tables[name])
		if _, isTable := tables[name].(map[string]any); !isTable || strings.Contains(name, "=") {
			err = hint.Wrap(fmt.Errorf("%.40q is no service", name), "begin each with [services.NAME]")
		}
		text := name + "=" + strings.TrimSpace(definition.String())
		if err == nil {
			_, err = policy.ParseService(text)
		}
		if l.Policy.Services = append(l.Policy.Services, text); err != nil {
			return fmt.Errorf("line %d: %w", cmp.Or(l.lines[servicesTable+"."+name], l.lines[servicesTable]), err)
		}
	}
	return nil
}

func (l *Layer) unknown(key string, known []string) error {
	table, last, nested := strings.Cut(key, ".")
	next := "`hutch schema` lists the keys"
	switch nearest := hint.Nearest(fmt.Sprintf("%.80s", key), known); {
	case nested && slices.Contains(known, last):
		next = "put " + last + " at the top, before any [table]"
	case key == "project":
		next = "only a file for --policy may name a project"
	case nearest != "":
		next = "did you mean " + nearest + "?"
	}
	return hint.Wrap(fmt.Errorf("line %d: there is no key %.80q", cmp.Or(l.lines[key], l.lines[table]), key), next)
}

// keyLines leaves mistakes of syntax to the decoder, which places them.
func keyLines(text []byte) (map[string]int, error) {
	var p unstable.Parser
	lines, table := map[string]int{}, []string(nil)
	p.Reset(text)
	for count := 0; p.NextExpression(); count++ {
		expression := p.Expression()
		if expression.Kind != unstable.KeyValue {
			table = nil
		}
		path := slices.Clone(table)
		for parts := expression.Key(); parts.Next(); count++ {
			if count > 2*maxKeys {
				return nil, fmt.Errorf("it has over %d keys", maxKeys)
			}
			path = append(path, string(parts.Node().Data))
			if key := strings.Join(path, "."); lines[key] == 0 {
				lines[key] = p.Shape(parts.Node().Raw).Start.Line
			}
		}
		if expression.Kind != unstable.KeyValue {
			table = path
		}
	}
	return lines, nil
}

// PlaceError gives a mistake in TOML its line.
func PlaceError(err error) error {
	syntax, is := errors.AsType[*toml.DecodeError](err)
	if !is {
		return err
	}
	line, _ := syntax.Position()
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	if kind, _, found := strings.Cut(strings.TrimPrefix(cause, "cannot decode TOML "), " into "); found {
		cause = "that key takes no " + kind
	}
	return fmt.Errorf("line %d: %s", line, cause)
}
