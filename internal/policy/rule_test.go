package policy

import (
	"fmt"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestParsePattern(t *testing.T) {
	for text, want := range map[string]string{ // "" is a refusal
		"Example.com.": "example.com", "*.Example.com:8443": "*.example.com:8443", "[2001:DB8::1]:65535": "[2001:db8::1]:65535",
		"": "", "*": "", "*.": "", "*example.com": "", "a.*.com": "", "*.*.com": "", "*.192.0.2.1": "",
		"https://example.com": "", "example.com/path": "", "GET example.com": "",
		"example.com:": "", "example.com:0": "", "example.com:65536": "", "example.com:https": "", "example.com:+80": "",
	} {
		if got, err := ParsePattern(text); (err != nil) != (want == "") || got.String() != want {
			t.Errorf("ParsePattern(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestWideWildcardsAreRefused(t *testing.T) {
	for _, c := range []struct {
		patterns      string
		allow, secret bool
	}{
		{"*.example.com *.example.co.uk *.me.github.io *.corp.test github.io *.school.kent.sch.uk", true, true},
		{"*.github.io *.compute.amazonaws.com", true, false},
		{"*.com *.COM. *.com:443 *.co.uk *.test *.рф *.sch.uk", false, false},
	} {
		for text := range strings.FieldsSeq(c.patterns) {
			if err := must(ParsePattern(text)).CheckAllowable(); (err == nil) != c.allow {
				t.Errorf("allow %s: %v; want accepted = %t", text, err, c.allow)
			}
			if _, _, err := ParseSecret("KEY@" + text); (err == nil) != c.secret {
				t.Errorf("secret for %s: %v; want accepted = %t", text, err, c.secret)
			}
		}
	}
}

func TestOnlyPublicAddressesCanBeAllowed(t *testing.T) {
	for text, want := range map[string]bool{"8.8.8.8:53": true, "localhost:3000": false, "127.0.0.2": false, "10.0.0.1": false, "2606:4700::1": false} {
		if err := must(ParsePattern(text)).CheckAllowable(); (err == nil) != want {
			t.Errorf("allow %s: %v; want accepted = %t", text, err, want)
		}
	}
}

func TestParseRoute(t *testing.T) {
	for text, want := range map[string]string{ // "" is a refusal
		"DB.test:5432=10.0.0.5:5433": "db.test:5432=10.0.0.5:5433", "127.0.0.1:80=[::1]:8080": "localhost:80=localhost:8080",
		"10.0.0.5:80=[fd00::1]:80": "10.0.0.5:80=[fd00::1]:80",
		"db.test:5432":             "", "db.test=10.0.0.5:1": "", "db.test:1=10.0.0.5": "", "*.db.test:1=a.test:1": "",
		"127.0.0.2:1=a.test:1": "", "[fd00::1]:1=a.test:1": "", "a.test:1=0x7f.1:1": "",
	} {
		if got, err := ParseRoute(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("ParseRoute(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseSecret(t *testing.T) {
	for text, want := range map[string]string{"KEY": "KEY[]", "_K2@A.test, *.b.test:8443": "_K2[a.test *.b.test:8443]"} {
		if name, hosts, err := ParseSecret(text); fmt.Sprintf("%s%v", name, hosts) != want {
			t.Errorf("ParseSecret(%q) = %q, %v, %v; want %s", text, name, hosts, err, want)
		}
	}
	for _, text := range []string{"KEY=hunter2", "KEY=hunter2@a.test", "sk-hunter2@a.test", "2KEY", "@a.test", "KEY@", "KEY@https://me:hunter2@a.test"} {
		if _, _, err := ParseSecret(text); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseSecret(%q): %v; want an error without the value", text, err)
		}
	}
}

func TestModes(t *testing.T) {
	for text, want := range map[string]NetMode{"": NetList, "off": NetOff, "open": NetOpen, "on": ""} {
		if got, err := ParseNetMode(text); got != want || (err != nil) != (want == "") {
			t.Errorf("ParseNetMode(%q) = %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]WorkspaceMode{"": Live, "readonly": ReadOnly, "private": Private, "ro": ""} {
		if got, err := ParseWorkspaceMode(text); got != want || (err != nil) != (want == "") {
			t.Errorf("ParseWorkspaceMode(%q) = %q, %v", text, got, err)
		}
	}
}
