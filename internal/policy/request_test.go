package policy

import (
	"fmt"
	"strings"
	"testing"
)

func mustRules(t testing.TB, texts ...string) (rules []Rule) {
	for _, text := range texts {
		rule, err := ParseRule(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		rules = append(rules, rule)
	}
	return rules
}

func TestRequestRules(t *testing.T) {
	allow := mustRules(t, "GET a.test/acme/**", "PUT,POST a.test/**/x/*.json", "a.test/any", "GET a.test/@s%2Fname", "GET *.b.test", "whole.test", "GET whole.test/x")
	allow = append(allow, Rule{Pattern: Pattern{Host: "a.test"}, Origin: "secret", Implied: true})
	n := NewNetwork(NetList, allow, mustRules(t, "a.test/acme/keys/**", "DELETE whole.test"), nil)
	for request, want := range map[string]bool{
		"GET a.test /acme": true, "HEAD a.test /acme/": true, "GET a.test /acme/b/c?d=/../..": true, "GET a.test /b/../acme/./c": true, "GET a.test /%61cme": true,
		"POST a.test /x/a.json": true, "PUT a.test /x/x/b/x/.json": true, "PURGE a.test /any": true, "GET a.test /@s%2fname": true, "GET x.b.test /": true,
		"POST whole.test /y": true, "POST a.test /acme": false, "get a.test /acme": false, "GET a.test /ACME": false, "GET a.test /acme/..": false,
		"GET a.test /acme%2fx": false, "POST a.test /x/a/b.json": false, "POST a.test /x/a%2fb.json": false, `POST a.test /x/a\b.json`: false,
		"POST a.test /x/a;.json": false, "GET a.test /any/more": false, "GET a.test /acme/Keys": false, "GET a.test /acme/%256beys": false,
		"GET a.test /acme//keys/": false, "delete whole.test /": false, "GET b.test /": false, "POST x.b.test /": false,
	} {
		words := strings.Fields(request)
		r, err := ParseRequest(words[0], words[2])
		if got := n.JudgeRequest(Endpoint{Host(words[1]), 443}, r); err != nil || got.Allowed != want {
			t.Errorf("%s: got %+v and %v", request, got, err)
		}
	}
	for _, target := range []string{"*", "a.test:443", "/a#/b", "/a%", "/a%00", "/a/..%2f", "/a/%252e%252e/b", `/a/..\b`, "/..;/b"} {
		if r, err := ParseRequest("GET", target); err == nil {
			t.Errorf("%s was read as %+v", target, r)
		}
	}
	for text, want := range map[string]string{
		"GTE a.test": "not an HTTP method", "a.test/": "slash", "10.0.0.0/8": "range", "a.test/x?y": "query", "a.test/x**": "alone", "a.test/a/../b": "normal form",
		"GET https://a.test/x": "URL", "GET a.test /x": "not one rule", "a.test/x,b.test": "comma",
	} {
		if _, err := ParseRule(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
