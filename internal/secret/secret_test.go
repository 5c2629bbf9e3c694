package secret

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/policy"
)

func bind(t *testing.T, scope, name, value string) Secret {
	t.Helper()
	s, err := New(scope, name, value, []policy.Pattern{{Host: "a.test"}, {Host: "b.test", Subdomains: true, Port: 443}})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAStandInKeepsOnlyKindAndLength(t *testing.T) {
	for _, prefix := range []string{"", "sk-", "sk-ant-api03-", "ghp_"} {
		one, other := prefix+strings.Repeat("1", 90), prefix+strings.Repeat("2", 90)
		got := bind(t, "project", "KEY", one).StandIn
		if !strings.HasPrefix(got, prefix+"hutch") || len(got) != len(one) || got != bind(t, "project", "KEY", other).StandIn {
			t.Errorf("the stand-in for %q is %q", one, got)
		}
		if got == bind(t, "another", "KEY", one).StandIn || got == bind(t, "project", "OTHER", one).StandIn {
			t.Errorf("%q also stands in for another scope or name", got)
		}
	}
	if got := bind(t, "project", "KEY", "123456").StandIn; len(got) < minStandInTail {
		t.Errorf("%q is short enough to occur by chance", got)
	}
}

func TestValuesThatCannotBeProtectedAreRefused(t *testing.T) {
	for value, want := range map[string]bool{
		"madeup": true, "made up": true, strings.Repeat("m", MaxLength): true,
		"madeu": false, "madeup\n": false, "madeup\r\nX: y": false, "madeup\x7f": false, strings.Repeat("m", MaxLength+1): false,
	} {
		if _, err := New("project", "KEY", value, nil); (err == nil) != want || err != nil && strings.Contains(err.Error(), value) {
			t.Errorf("New(%.20q): %v; want accepted = %t", value, err, want)
		}
	}
}

func TestOnlyRevealShowsTheValue(t *testing.T) {
	const value = "made-up-value"
	s := bind(t, "project", "KEY", value)
	encoded, err := json.Marshal(s)
	if printed := fmt.Sprintf("%v %+v %#v %s", s, &s, s, encoded); err != nil || strings.Contains(printed, value) || s.Reveal() != value {
		t.Errorf("printed %s, %v; revealed %q", printed, err, s.Reveal())
	}
}

func TestBoundTo(t *testing.T) {
	s := bind(t, "project", "KEY", "made-up-value")
	for text, want := range map[string]bool{"a.test:8443": true, "x.b.test:443": true, "x.a.test:443": false, "x.b.test:80": false, "xb.test:443": false} {
		if to, err := policy.ParseEndpoint(text); err != nil || s.BoundTo(to) != want {
			t.Errorf("BoundTo(%s) is not %t: %v", text, want, err)
		}
	}
}

func TestNameSuggestsCredential(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "x-api-key Authorization DB_PASSWORD authToken apiKey GITHUB_PAT Cookie client_secret --token",
		false: "PATH author max_tokens keybindings bypass Content-Type model",
	} {
		for name := range strings.FieldsSeq(names) {
			if NameSuggestsCredential(name) != want {
				t.Errorf("NameSuggestsCredential(%q) is not %t", name, want)
			}
		}
	}
}

func TestContainsKey(t *testing.T) {
	tail := strings.Repeat("x1", 12)
	for text, want := range map[string]bool{
		`key="sk-` + tail + `"`: true, "use ghp_" + tail + ".": true, "AKIA" + strings.Repeat("X1", 8): true, "-----BEGIN EC PRIVATE KEY-----": true,
		"task-" + tail: false, "sk-1234": false, "npm_config_user_agent": false, "-----BEGIN PUBLIC KEY-----": false,
	} {
		if ContainsKey(text) != want {
			t.Errorf("ContainsKey(%q) is not %t", text, want)
		}
	}
}
