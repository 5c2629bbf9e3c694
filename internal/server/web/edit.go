package web

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/hutch/hutch/internal/config"
)

// edit changes top-level keys of a TOML text in place, so that its comments and its layout stay.
// It fails unless the result means just what was asked.
func edit(original string, c change) (string, error) {
	const mark = "\ufeff"
	text, marked := strings.CutPrefix(strings.ReplaceAll(original, "\r\n", "\n"), mark)
	want, got := map[string]any{}, map[string]any{}
	if err := toml.Unmarshal([]byte(text), &want); err != nil {
		return "", err
	}
	for _, key := range slices.Sorted(maps.Keys(c.Set)) {
		if text, want[key] = set(text, key, c.Set[key]), c.Set[key]; c.Set[key] == "" {
			delete(want, key)
		}
	}
	for key, item := range c.Remove {
		for slices.Contains(listOf(want[key]), any(item)) {
			items := listOf(want[key])
			i := slices.Index(items, any(item))
			text, want[key] = remove(text, key, i), slices.Delete(items, i, i+1)
		}
	}
	for key, item := range c.Add {
		if items := listOf(want[key]); !slices.Contains(items, any(item)) {
			text, want[key] = add(text, key, item), append(items, item)
		}
	}
	err := toml.Unmarshal([]byte(text), &got)
	if marked {
		text = mark + text
	}
	if strings.Contains(original, "\r\n") {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	wanted, _ := toml.Marshal(want)
	if written, _ := toml.Marshal(got); err != nil || !bytes.Equal(wanted, written) || len(text) > config.MaxFile {
		return "", errors.New("it cannot be edited safely")
	}
	return text, nil
}

// listOf reads a lone value as a list of one, as a policy does.
func listOf(value any) []any {
	if list, is := value.([]any); is || value == nil {
		return list
	}
	return []any{value}
}

type span struct{ from, to int }

func spanOf(n *unstable.Node) span { return span{int(n.Raw.Offset), int(n.Raw.Offset + n.Raw.Length)} }

// entry is where a key stands. items has its value, or each of its list's.
type entry struct {
	span
	items  []span
	isList bool
}

var (
	// heading is the comments that open a file and belong to no table.
	heading = regexp.MustCompile(`^(#.*\n)+(\n|$)`)
	// comma is the one after an item, beyond any comments.
	comma = regexp.MustCompile(`^(\s|#.*\n)*,`)
)

// find returns a key's entry, or else the place for a new one.
func find(text, key string) (found *entry, free int) {
	var p unstable.Parser
	p.Reset([]byte(text))
	free = len(heading.FindString(text))
	for p.NextExpression() && p.Expression().Kind == unstable.KeyValue {
		node := p.Expression()
		if parts := node.Key(); !parts.Next() || string(parts.Node().Data) != key {
			free = lineEnd(text, spanOf(node).to)
			continue
		}
		if node.Value().Kind != unstable.Array {
			return &entry{span: spanOf(node), items: []span{spanOf(node.Value())}}, 0
		}
		found = &entry{span: spanOf(node), isList: true}
		for items := node.Value().Children(); items.Next(); {
			found.items = append(found.items, spanOf(items.Node()))
		}
		break
	}
	return found, free
}

func lineStart(text string, at int) int { return strings.LastIndexByte(text[:at], '\n') + 1 }

func lineEnd(text string, at int) int {
	if i := strings.IndexByte(text[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(text)
}

func insertLine(text string, at int, line string) string {
	if at > 0 && text[at-1] != '\n' {
		line = "\n" + line
	}
	return text[:at] + line + "\n" + text[at:]
}

// cut also takes the spaces after it, and its line if that is then empty.
func cut(text string, s span) string {
	start, end := lineStart(text, s.from), lineEnd(text, s.to)
	if strings.TrimSpace(text[start:s.from]+text[s.to:end]) == "" {
		return text[:start] + text[end:]
	}
	return text[:s.from] + strings.TrimLeft(text[s.to:], " \t")
}

func set(text, key, value string) string {
	switch e, free := find(text, key); {
	case e == nil && value == "":
		return text
	case e == nil:
		return insertLine(text, free, fmt.Sprintf("%s = %q", key, value))
	case value == "":
		return cut(text, e.span)
	default:
		return text[:e.items[0].from] + strconv.Quote(value) + text[e.to:]
	}
}

func add(text, key, item string) string {
	e, free := find(text, key)
	item = strconv.Quote(item)
	if e == nil {
		return insertLine(text, free, key+" = ["+item+"]")
	}
	if len(e.items) == 0 {
		return text[:e.to-1] + item + text[e.to-1:]
	}
	last := e.items[len(e.items)-1]
	if !e.isList {
		return text[:last.from] + "[" + text[last.from:last.to] + ", " + item + "]" + text[last.to:]
	}
	closing := lineStart(text, e.to-1)
	if closing <= last.to || strings.TrimSpace(text[closing:e.to-1]) != "" {
		return text[:last.to] + ", " + item + text[last.to:]
	}
	line := text[lineStart(text, last.from):]
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	if !comma.MatchString(text[last.to:]) {
		text, closing = text[:last.to]+","+text[last.to:], closing+1
	}
	return insertLine(text, closing, indent+item+",")
}

func remove(text, key string, i int) string {
	e, _ := find(text, key)
	if e == nil || i >= len(e.items) {
		return text // which edit then refuses
	}
	item := e.items[i]
	if !e.isList {
		return text[:item.from] + "[]" + text[item.to:]
	}
	if gap := comma.FindString(text[item.to:]); gap != "" {
		at := item.to + len(gap) - 1
		text = text[:at] + text[at+1:]
	} else if i > 0 && strings.Trim(text[e.items[i-1].to:item.from], ", \t") == "" {
		item.from = e.items[i-1].to
	}
	return cut(text, item)
}
