package policy

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
)

func seed(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

func FuzzHost(f *testing.F) {
	seed(f, "API.Example.test.", "bücher.test", "a\x00.test", "0x7f.1", "[::ffff:127.0.0.1]", "ａ。test", "fe80::1%lo", "..", "xn--.test")
	f.Fuzz(func(t *testing.T, text string) {
		host, err := ParseHost(text)
		if again, againErr := ParseHost(string(host)); err == nil && (againErr != nil || again != host || strings.Trim(string(host), "abcdefghijklmnopqrstuvwxyz0123456789-_.:") != "") {
			t.Fatalf("%q became %q, and then %q: %v", text, host, again, againErr)
		}
	})
}

func FuzzRule(f *testing.F) {
	seed(f, "a.test", "*.a.test:8080", "get,Post A.test/x/**/*.json", "* a.test", "[::1]:80/x", "https://a.test/", "a.test/%2A", "/", "GET  a.test/\x01")
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if again, againErr := ParseRule(rule.String()); err == nil && len(rule.String()) <= maxRuleLength && (againErr != nil || again != rule) {
			t.Fatalf("%q became %+v, and then %+v: %v", text, rule, again, againErr)
		}
	})
}

func FuzzRequest(f *testing.F) {
	seed(f, "/open/a", "/open/../shut", "//open/./a/", "/open/%2e%2e/x", "/open/a%2fb;c?d", "/shut/*", `/open/a\..\..`, "/%", "/a/;x", "/ ")
	allow := mustRules(f, "GET a.test/open/**")
	n, to := NewNetwork(NetList, allow, nil, nil), Endpoint{"a.test", 443}
	f.Fuzz(func(t *testing.T, target string) {
		r, err := ParseRequest("GET", target)
		if err != nil {
			return
		}
		verdict := n.JudgeRequest(to, r)
		if plain, _ := url.PathUnescape(r.Path); verdict.Allowed && !strings.HasPrefix(path.Clean(strings.ReplaceAll(plain, `\`, "/"))+"/", "/open/") {
			t.Fatalf("%q is allowed, and sent as %q", target, r.Path)
		}
		if !verdict.Allowed && !NewNetwork(NetList, append(mustRules(t, verdict.Wanted), allow...), nil, nil).JudgeRequest(to, r).Allowed {
			t.Fatalf("%q does not allow %q", verdict.Wanted, target)
		}
	})
}

func FuzzEnvFile(f *testing.F) {
	seed(f, "A=1\nexport B='two\nlines' # note", "\ufeffA=\"\\n\\\"\"\r\n", "\xff\xfeA\x00=\x001\x00", "A='", "=", "A = b # c")
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := ParseEnvFile([]byte(text))
		var quoted string
		for _, entry := range entries {
			name, value, _ := strings.Cut(entry, "=")
			quoted += name + `="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`).Replace(value) + "\"\n"
		}
		if again, againErr := ParseEnvFile([]byte(quoted)); err == nil && (againErr != nil || !slices.Equal(again, entries)) {
			t.Fatalf("%q became %q, and then %q: %v", text, entries, again, againErr)
		}
	})
}
