package policy

import (
	"slices"
	"strings"
	"sync"
)

// wildcard stands for * in a rule's decoded segments, where a real * may come from %2A.
const wildcard = "\x01"

// pathIndex finds the request rules of one host. A search costs one step for each
// segment of the path, however many rules there are.
type pathIndex struct {
	rules    []Rule
	foldCase bool
	// roots are made at the first request: most hosts of the presets never get one.
	roots   [len(readings{})]pathNode
	growing sync.Once
	// first names the host's rules in the event of a connection.
	first Rule
}

type pathNode struct {
	// next is by segment. globs lists those of its keys that have a wildcard.
	next  map[string]*pathNode
	globs []string
	// deep is set for a **, which stays where it is for any number of segments.
	deep  bool
	rules []Rule
}

func (x *pathIndex) add(rule Rule) {
	if x.first.Origin == "" || rule.Mirror && !x.first.Mirror {
		x.first = rule
	}
	x.rules = append(x.rules, rule)
}

func (x *pathIndex) grow() {
	for _, rule := range x.rules {
		_, read, _ := normalise(strings.ReplaceAll(rule.Path, "*", wildcard))
		for i, segments := range read {
			node := &x.roots[i]
			for _, segment := range segments {
				node = node.child(fold(segment, x.foldCase))
			}
			node.rules = append(node.rules, rule)
		}
	}
}

func fold(text string, foldCase bool) string {
	if foldCase {
		return strings.ToLower(text)
	}
	return text
}

func (n *pathNode) child(segment string) *pathNode {
	if n.next == nil {
		n.next = map[string]*pathNode{}
	}
	if n.next[segment] == nil {
		n.next[segment] = &pathNode{deep: segment == wildcard+wildcard}
		if strings.Contains(segment, wildcard) && !n.next[segment].deep {
			n.globs = append(n.globs, segment)
		}
	}
	return n.next[segment]
}

// reach adds n to nodes, with every ** that follows it, since that may match nothing.
func (n *pathNode) reach(nodes []*pathNode) []*pathNode {
	for ; n != nil && !slices.Contains(nodes, n); n = n.next[wildcard+wildcard] {
		nodes = append(nodes, n)
	}
	return nodes
}

func (x *pathIndex) find(r Request, reading int) (Rule, bool) {
	x.growing.Do(x.grow)
	nodes := x.roots[reading].reach(nil)
	for _, segment := range r.readings[reading] {
		segment = fold(segment, x.foldCase)
		var next []*pathNode
		for _, node := range nodes {
			if next = node.next[segment].reach(next); node.deep {
				next = node.reach(next)
			}
			for _, glob := range node.globs {
				if Glob(glob, wildcard, segment) {
					next = node.next[glob].reach(next)
				}
			}
		}
		nodes = next
	}
	for _, node := range nodes {
		if i := slices.IndexFunc(node.rules, func(rule Rule) bool { return rule.hasMethod(r.Method, x.foldCase) && (!rule.Download || r.onlyReads()) }); i >= 0 {
			return node.rules[i], true
		}
	}
	return Rule{}, false
}

// Glob reports whether text fits a pattern in which star matches anything.
func Glob(pattern, star, text string) bool {
	part, rest, more := strings.Cut(pattern, star)
	text, found := strings.CutPrefix(text, part)
	if !more {
		return found && text == ""
	}
	for found {
		if part, rest, more = strings.Cut(rest, star); !more {
			return strings.HasSuffix(text, part)
		}
		_, text, found = strings.Cut(text, part)
	}
	return false
}
