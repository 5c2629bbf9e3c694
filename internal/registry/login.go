package registry

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var credentialInURL = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(://)[^/\s]*@|(://[^/\s]+)/t/[^/\s]+`) })

// withoutCredentials removes user:password@, and conda's /t/TOKEN, from each URL in text.
func withoutCredentials(text string) string {
	return credentialInURL().ReplaceAllString(credentialInURL().ReplaceAllString(text, "$1$2"), "$1$2")
}

// login gives a mirror's password to the sandbox as a stand-in in .netrc, which
// Go, pip and conda all read.
func (l *learner) login(tool, address string, files []string) {
	u, _, ok := parse(address)
	if !ok || strings.Contains(string(l.Files[".netrc"]), "machine "+u.Host+" ") {
		return
	}
	texts := l.variables([]string{"GOPROXY", "PIP_", "CONDA_"})
	for _, file := range files {
		texts = append(texts, l.read(file))
	}
	user, password := loginInURLs(strings.Join(texts, "\n"), u.Host)
	if password == "" {
		user, password = loginInNetrc(l.read(l.place("NETRC", ".netrc")), u)
	}
	// This fixed password means that the user name is the token.
	token := &password
	if password == "x-oauth-basic" {
		token = &user
	}
	if *token = l.standIn(tool, u.Scheme+"://"+u.Host, *token); *token == "" {
		return
	}
	// Tools differ on whether the port is part of the name.
	for _, machine := range slices.Compact([]string{u.Host, u.Hostname()}) {
		l.write(".netrc", "machine %s login %s password %s\n", machine, user, password)
	}
}

func loginInURLs(text, host string) (user, password string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\r\n\"',|[]", r) }) {
		if start := strings.Index(word, "http"); start >= 0 && strings.Contains(word, "@") {
			if u, err := url.Parse(word[start:]); err == nil && u.Host == host && u.User != nil {
				password, _ = u.User.Password()
				return u.User.Username(), password
			}
		}
	}
	return "", ""
}

func loginInNetrc(text string, u *url.URL) (user, password string) {
	words, matched := strings.Fields(text), false
	for i := 0; i+1 < len(words); i++ {
		switch word, next := words[i], words[i+1]; {
		case word == "machine" || word == "default":
			if matched {
				return user, password
			}
			matched = word == "machine" && (next == u.Host || next == u.Hostname())
		case matched && word == "login":
			user, i = next, i+1
		case matched && word == "password":
			password, i = next, i+1
		}
	}
	return user, password
}
