package plan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// maxKeys keeps a made-up file from taking long.
const maxKeys = 10_000

// table is one of a TOML file. Each getter takes its key away, so that what is left is unknown, and keeps the first mistake.
type table struct {
	*document
	// path is like "task.2.", and "" for the top.
	path   string
	values map[string]any
	asked  []string
}

type document struct {
	name  string
	lines map[string]int
	err   error
}

func readTable(name string, data []byte) (*table, error) {
	text, err := policy.DecodeText(data)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("%s: %w", name, err), "save it as UTF-8")
	}
	t := &table{document: &document{name: name}}
	if t.lines = keyLines([]byte(text)); t.lines == nil {
		return nil, hint.Wrap(fmt.Errorf("%s has over %d keys", name, maxKeys), "use inputs for many tasks that are alike")
	}
	if err := toml.Unmarshal([]byte(text), &t.values); err != nil {
		if syntax, is := errors.AsType[*toml.DecodeError](err); is {
			line, _ := syntax.Position()
			name = fmt.Sprint(name, ":", line)
		}
		return nil, hint.Wrap(fmt.Errorf("%s: %.200s", name, strings.TrimPrefix(err.Error(), "toml: ")), `it is TOML: [[task]], and under it lines like command = "make test"`)
	}
	return t, nil
}

// keyLines numbers the tables of [[task]]. It returns nil for too many keys, and leaves mistakes of syntax to the decoder.
func keyLines(text []byte) map[string]int {
	var p unstable.Parser
	lines, within, tasks, line, counted, keys := map[string]int{}, "", 0, 1, 0, 0
	for p.Reset(text); p.NextExpression(); {
		expression, path := p.Expression(), within
		if expression.Kind != unstable.KeyValue {
			path = ""
		}
		for parts := expression.Key(); parts.Next(); {
			if keys++; keys > maxKeys {
				return nil
			}
			at := int(parts.Node().Raw.Offset)
			line, counted = line+bytes.Count(text[counted:at], []byte("\n")), at
			if path += string(parts.Node().Data) + "."; path == "task." && expression.Kind != unstable.KeyValue {
				if expression.Kind == unstable.ArrayTable {
					tasks++
				}
				lines[path] = cmp.Or(lines[path], line)
				path += fmt.Sprint(tasks-1, ".")
			}
			lines[path] = cmp.Or(lines[path], line)
		}
		if expression.Kind != unstable.KeyValue {
			within = path
		}
	}
	return lines
}

// where is the place of a key, or of the nearest table that has one.
func (t *table) where(key string) string {
	path := t.path + key + "."
	for path != "" && t.lines[path] == 0 {
		path = path[:strings.LastIndexByte(path[:len(path)-1], '.')+1]
	}
	return fmt.Sprint(t.name, ":", max(t.lines[path], 1))
}

func (t *table) fail(key, next, format string, args ...any) {
	t.err = cmp.Or(t.err, hint.Wrap(fmt.Errorf("%s: %s", t.where(key), fmt.Sprintf(format, args...)), next))
}

func get[T any](t *table, key, kind, example string) (value T, has bool) {
	raw, has := t.values[key]
	delete(t.values, key)
	t.asked = append(t.asked, key)
	value, fits := raw.(T)
	if has && !fits {
		t.fail(key, "write it like "+key+" = "+example, "%s takes %s", key, kind)
	}
	return value, has && fits
}

func (t *table) text(key string) string {
	value, _ := get[string](t, key, "text", `"text"`)
	return value
}

// number is usual if the key is absent.
func (t *table) number(key string, least, usual int) int {
	value, has := get[int64](t, key, "a whole number", "1")
	if !has {
		return usual
	} else if value < int64(least) || value > 1<<30 {
		t.fail(key, "docs/plans.md has its range", "%s cannot be %d", key, value)
	}
	return int(value)
}

func (t *table) span(key string) time.Duration {
	text, has := get[string](t, key, "a time", `"90s"`)
	span, err := time.ParseDuration(text)
	if has && (err != nil || span <= 0) {
		t.fail(key, "write it with a unit, like 90s or 15m", "%s cannot be %.40q", key, text)
	}
	return span
}

// list also takes a single text.
func (t *table) list(key string) (texts []string) {
	if one, is := t.values[key].(string); is {
		t.values[key] = []any{one}
	}
	items, _ := get[[]any](t, key, "a list", `["one", "two"]`)
	for _, item := range items {
		text, is := item.(string)
		if texts = append(texts, text); !is {
			t.fail(key, "put quotes around each item", "%s takes a list of texts", key)
		}
	}
	return texts
}

func (t *table) command(key string) Command {
	if _, isScript := t.values[key].(string); isScript {
		return Command{Script: t.text(key)}
	}
	return Command{Args: t.list(key)}
}

func (t *table) table(key string) *table {
	values, _ := get[map[string]any](t, key, "a table", `{ key = "value" }`)
	return &table{document: t.document, path: t.path + key + ".", values: values}
}

func (t *table) tables(key string) (all []*table) {
	items, _ := get[[]any](t, key, "tables that each begin with [["+key+"]]", "[{ ... }]")
	for i, item := range items {
		values, is := item.(map[string]any)
		if all = append(all, &table{document: t.document, path: fmt.Sprint(t.path, key, ".", i, "."), values: values}); !is {
			t.fail(key, "begin each with [["+key+"]]", "%s takes tables", key)
		}
	}
	return all
}

func (t *table) keys() []string { return slices.Sorted(maps.Keys(t.values)) }

// end refuses what no getter has asked for.
func (t *table) end() {
	for _, key := range t.keys() {
		next := "the keys here are " + strings.Join(t.asked, ", ")
		if nearest := hint.Nearest(fmt.Sprintf("%.40s", key), t.asked); nearest != "" {
			next = "did you mean " + nearest + "?"
		}
		t.fail(key, next, "there is no key %.40q here", key)
	}
}
