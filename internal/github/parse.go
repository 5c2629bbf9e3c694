package github

import (
	"encoding/json"
	"errors"
	"strings"
)

// maxDepth bounds the nesting of a query, and so the parser's stack.
const maxDepth = 64

var errSyntax = errors.New("its GraphQL is not of the plain kind that can be checked")

// document is one operation with its fragments.
type document struct {
	mutation   bool
	selections []selection
	fragments  map[string][]selection
}

// selection is a field, a named fragment (spread), or else a fragment in place.
type selection struct {
	field, spread string
	arguments     map[string]any
	children      []selection
}

// variable is one that has yet to be put in.
type variable string

// parser refuses what two parsers could read differently: comments, block strings, repeated names.
// After an error it is at the end of its text.
type parser struct {
	rest, token string
	depth       int
	err         error
	defaults    map[string]any
}

func parse(query string) (document, map[string]any, error) {
	p := &parser{rest: query, defaults: map[string]any{}}
	d := document{fragments: map[string][]selection{}}
	for p.next(); p.token != ""; {
		if p.take("fragment") {
			name := p.name()
			p.need("on")
			p.name()
			p.directives()
			p.require(d.fragments[name] == nil)
			d.fragments[name] = p.selections()
			continue
		}
		p.require(d.selections == nil)
		if d.mutation = p.take("mutation"); d.mutation || p.take("query") {
			p.heading()
		}
		d.selections = p.selections()
	}
	p.require(d.selections != nil)
	return d, p.defaults, p.err
}

func (p *parser) require(holds bool) {
	if !holds {
		p.err, p.token, p.rest = errSyntax, "", ""
	}
}

const nameBytes = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

func (p *parser) next() {
	p.rest = strings.TrimLeft(p.rest, " \t\r\n,")
	size := 0
	switch {
	case p.rest == "":
	case strings.HasPrefix(p.rest, "..."):
		size = 3
	case strings.IndexByte("!$():=@[]{}", p.rest[0]) >= 0:
		size = 1
	case p.rest[0] == '"' && !strings.HasPrefix(p.rest, `"""`):
		for size = 1; size < len(p.rest) && p.rest[size] != '"'; size++ {
			if p.rest[size] == '\\' {
				size++
			}
		}
		size = min(size+1, len(p.rest))
	default:
		if size = len(p.rest) - len(strings.TrimLeft(p.rest, nameBytes)); size == 0 {
			p.require(false)
		}
	}
	p.token, p.rest = p.rest[:size], p.rest[size:]
}

func (p *parser) take(token string) bool {
	if p.token != token {
		return false
	}
	p.next()
	return true
}

func (p *parser) need(token string) { p.require(p.take(token)) }

// until is true while a list goes on.
func (p *parser) until(end string) bool {
	p.require(p.token != "")
	return p.err == nil && !p.take(end)
}

func (p *parser) atName() bool {
	return p.token != "" && strings.Trim(p.token, nameBytes) == "" && (p.token[0] < '0' || p.token[0] > '9')
}

func (p *parser) name() string {
	name := p.token
	p.require(p.atName())
	p.next()
	return name
}

func (p *parser) nest() func() {
	p.depth++
	p.require(p.depth <= maxDepth)
	return func() { p.depth-- }
}

func (p *parser) heading() {
	if p.atName() {
		p.next()
	}
	for listed := p.take("("); listed && p.until(")"); {
		p.need("$")
		name := p.name()
		_, repeated := p.defaults[name]
		p.require(!repeated)
		p.need(":")
		for p.take("[") {
		}
		for p.name(); p.take("!") || p.take("]"); {
		}
		if p.defaults[name] = nil; p.take("=") {
			p.defaults[name] = p.value()
		}
	}
	p.directives()
}

func (p *parser) directives() {
	for p.take("@") {
		if p.name(); p.take("(") {
			p.fields(")")
		}
	}
}

func (p *parser) selections() (all []selection) {
	defer p.nest()()
	for p.need("{"); p.until("}"); {
		var s selection
		if !p.take("...") {
			if s.field = p.name(); p.take(":") {
				s.field = p.name()
			}
			if p.take("(") {
				s.arguments = p.fields(")")
			}
		} else if p.take("on") {
			p.name()
		} else if p.atName() {
			s.spread = p.name()
		}
		if p.directives(); p.token == "{" && s.spread == "" {
			s.children = p.selections()
		}
		all = append(all, s)
	}
	p.require(len(all) > 0)
	return all
}

func (p *parser) fields(end string) map[string]any {
	fields := map[string]any{}
	for p.until(end) {
		name := p.name()
		_, repeated := fields[name]
		p.require(!repeated)
		p.need(":")
		fields[name] = p.value()
	}
	return fields
}

// value gives a number or an enum's name as a json.Number.
func (p *parser) value() any {
	defer p.nest()()
	token := p.token
	switch p.next(); {
	case token == "$":
		return variable(p.name())
	case token == "{":
		return p.fields("}")
	case token == "[":
		var list []any
		for p.until("]") {
			list = append(list, p.value())
		}
		return list
	case strings.HasPrefix(token, `"`):
		var text string
		p.require(json.Unmarshal([]byte(token), &text) == nil)
		return text
	}
	p.require(token != "" && (strings.Trim(token, "0123456789") == "" || strings.Trim(token, nameBytes) == "" && token[0] > '9'))
	return json.Number(token)
}
