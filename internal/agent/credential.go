package agent

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/secret"
)

var (
	// reference matches a value that only says where a credential is: $KEY, ${KEY}, {env:KEY}, MY_KEY.
	reference = lazyRegexp(`^((Bearer|Basic|Token|token) )?(\$\w+|\$\{\w+\}|\{env:\w+\}|[A-Z]+(_[A-Z]+)+)$`)
	// permission matches a rule's verdict, or the wildcard that ends its pattern.
	permission = lazyRegexp(`^(allow|ask|deny|:?\*\)?)$`)
	keystrokes = lazyRegexp(`(?i)^(((ctrl|alt|shift|cmd|meta|super|option)[+-])*` +
		`(\S|f\d\d?|enter|return|esc|escape|tab|space|backspace|delete|insert|home|end|(page)?(up|down)|left|right)( |$))+$`)
	// description matches the name of a setting that is about a credential, but is not one.
	description = lazyRegexp(`(?i)^--no-|(method|mode|type|store|var|url|endpoint|file|path|helper)$`)
	// assignment matches the argument of a flag like --env or --header.
	assignment = lazyRegexp(`^[\w-]+(=|: )`)
	// loginInURL matches a password, or a user name long enough to be a token.
	loginInURL = lazyRegexp(`://(?:[^/\s:@]*:([^/\s]+)|([^/\s:@]{16,}))@`)
	// header matches "Name: value" where it stands alone or in quotes, and so is not prose.
	header = lazyRegexp(`(?:^|["'=])([\w-]+): *([^"'\s/][^"'\n]*)`)
)

// lazyRegexp keeps compilation out of the start-up.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func namesCredential(name string) bool {
	return secret.NameSuggestsCredential(name) && !description().MatchString(name)
}

// isCredential judges a value by the name that it is given.
func isCredential(name, value string) bool {
	return value != "" && namesCredential(name) &&
		!reference().MatchString(value) && !permission().MatchString(value) && !keystrokes().MatchString(value)
}

// isCredentialFlag judges two arguments in a row.
func isCredentialFlag(flag, next string) bool {
	return strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && !strings.HasPrefix(next, "-") && isCredential(flag, next)
}

// embedsCredential finds a login in a URL, "Authorization: value", TOKEN=value and --token value.
func embedsCredential(text string) bool {
	if slices.ContainsFunc(loginInURL().FindAllStringSubmatch(text, -1), func(m []string) bool { return !reference().MatchString(m[1] + m[2]) }) ||
		slices.ContainsFunc(header().FindAllStringSubmatch(text, -1), func(m []string) bool { return isCredential(m[1], m[2]) }) {
		return true
	}
	previous := ""
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'?&", r) }) {
		name, value, _ := strings.Cut(word, "=")
		if isCredential(name, value) || isCredentialFlag(previous, word) || strings.EqualFold(previous, "Bearer") && isCredential(previous, word) {
			return true
		}
		previous = word
	}
	return false
}
