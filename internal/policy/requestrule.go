package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

const (
	maxRuleLength = 2 << 10
	// MaxRules bounds the allows, and the denies, of one policy.
	MaxRules = 20_000
)

var methods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH QUERY PURGE")

// Rule is a pattern, the requests that it is limited to, and where it came from.
type Rule struct {
	Pattern
	// Path is "" for a rule on the whole host. Methods are joined by commas, and are "" for any.
	Methods, Path string
	// Origin names the rule in events: as the user wrote it, or its preset.
	Origin string
	// Source is the file and the line of a deny, if it is from one.
	Source string
	// Mirror marks the user's own registry or remote, which may have a private address.
	Mirror bool
	// Implied marks what a secret allows. It yields to request rules for the same host.
	Implied bool
	// Download marks a preset's, which holds only for a request that has the shape of one.
	Download bool
}

// SplitRules takes hosts that are joined by commas apart. A request rule stays whole.
func SplitRules(text string) []string {
	words := strings.Fields(text)
	if strings.Contains(text, "/") || len(words) == 2 && !strings.ContainsAny(words[0], ".:@") && !strings.HasSuffix(words[0], ",") {
		return []string{text}
	}
	return strings.Split(text, ",")
}

// ParseRule reads [METHOD,... ]host[:port][/path]. In the path, * matches within a segment, and ** any number of them.
func ParseRule(text string) (rule Rule, err error) {
	if len(text) > maxRuleLength {
		return rule, hint.Wrap(fmt.Errorf("a rule is at most %d bytes", maxRuleLength), "end its path with /**")
	}
	words := strings.Fields(text)
	if len(words) == 2 {
		if rule.Methods, err = parseMethods(words[0]); err != nil {
			return rule, err
		}
		words, rule.Path = words[1:], "/**"
	}
	if len(words) != 1 {
		return rule, hint.Wrap(errors.New("it is not one rule"), ruleForms)
	}
	host := words[0]
	if i := strings.Index(host, "/"); i >= 0 && !strings.HasPrefix(host[max(i-1, 0):], "://") {
		host, rule.Path = host[:i], host[i:]
	}
	if rule.Pattern, err = ParsePattern(host); err == nil && rule.Path != "" {
		err = rule.checkPath()
	}
	rule.Origin = rule.String()
	return rule, err
}

func parseMethods(text string) (string, error) {
	if text == "*" {
		return "", nil
	}
	text = strings.ToUpper(text)
	for method := range strings.SplitSeq(text, ",") {
		if slices.Contains(methods, method) {
			continue
		}
		next := ruleForms
		if nearest := hint.Nearest(method, methods); nearest != "" {
			next = "did you mean " + nearest + "?"
		}
		return "", hint.Wrap(fmt.Errorf("%.40q is not an HTTP method", method), next)
	}
	return text, nil
}

func (r Rule) checkPath() error {
	_, isAddr := r.Host.Addr()
	switch parsed, err := ParseRequest("", r.Path); {
	case isAddr && r.Methods == "" && isNumber(r.Path[1:]) && r.Path != "/":
		return hint.Wrap(errors.New("a rule cannot name a range of addresses"), "name each host, or reach one with --route")
	case r.Path == "/" && r.Methods == "":
		return hint.Wrap(errors.New("a slash follows the host"), "write "+r.Pattern.String()+" for the whole host, or 'GET "+r.Pattern.String()+"/' for its front page alone")
	case strings.Contains(r.Path, ","):
		return hint.Wrap(errors.New("a rule with a path cannot be joined to another by a comma"), "give each by itself, and write a comma in a path as %2C")
	case strings.Contains(r.Path, "?"):
		return hint.Wrap(errors.New("a rule does not see the query"), "end it before the ?")
	case err != nil:
		return hint.Wrap(err, ruleForms)
	case parsed.Path != r.Path:
		return hint.Wrap(errors.New("its path is not in normal form"), "write "+parsed.Path)
	}
	for segment := range strings.SplitSeq(r.Path, "/") {
		if segment != "**" && strings.Contains(segment, "**") {
			return hint.Wrap(errors.New("** must stand alone between slashes"), "write /docs/** for a folder, or /docs* within a name")
		}
	}
	return nil
}

func (r Rule) String() string {
	return strings.TrimSpace(r.Methods + " " + r.Pattern.String() + r.Path)
}

// Limited returns r for these requests alone.
func (r Rule) Limited(methods, path string) Rule {
	r.Methods, r.Path = methods, path
	return r
}

// hasMethod takes GET to include HEAD.
func (r Rule) hasMethod(method string, foldCase bool) bool {
	if foldCase {
		method = strings.ToUpper(method)
	}
	for own := range strings.SplitSeq(r.Methods, ",") {
		if own == "" || own == method || own == "GET" && method == "HEAD" {
			return true
		}
	}
	return false
}
