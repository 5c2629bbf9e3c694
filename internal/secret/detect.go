package secret

import (
	"slices"
	"strings"
	"unicode"
)

var credentialEndings = []string{
	"key", "token", "secret", "password", "passwd", "passphrase", "credential", "credentials",
	"auth", "authorization", "authentication", "cookie", "bearer", "jwt",
}

// NameSuggestsCredential reports whether a header, a variable or a setting
// with this name would hold a credential: x-api-key, DB_PASSWORD, authToken.
func NameSuggestsCredential(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) })
	return slices.ContainsFunc(words, func(word string) bool {
		return word == "pat" || word == "pass" ||
			slices.ContainsFunc(credentialEndings, func(end string) bool { return strings.HasSuffix(word, end) })
	})
}

// ContainsKey reports whether text holds something shaped like a well-known
// provider's key, or a private key.
func ContainsKey(text string) bool {
	if strings.Contains(text, "PRIVATE KEY-----") {
		return true
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
	}) {
		if len(word) < 20 {
			continue
		}
		// Names such as npm_config_user_agent share a prefix with keys, but have no digits.
		if (publicPrefix(word) != "" || len(word) == 20 && strings.HasPrefix(word, "AKIA")) && strings.ContainsAny(word, "0123456789") {
			return true
		}
	}
	return false
}
