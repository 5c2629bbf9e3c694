package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# mine\r\n[admission]\r\nawake = 7\r\n[boost]\r\ncpus = 1.5\r\nmemory = '2g'": "",
		"[admission]\nawak = 7":       "line 2: there is no key \"admission.awak\" [did you mean admission.awake?]",
		"[admission]\nawake = 'many'": "line 2: that key takes no string",
		"[admission]\nawake = 0":      "from 1",
		"[admission]\nwait = 'soon'":  "not a time",
		"[boost]\nmemory = 'lots'":    "not a size",
		"[pressure]\nwarning = 99":    "rising",
		"version = 2\nfuture = true":  "newer hutch",
		"[\x00\xff":                   "UTF-8",
	} {
		c := Defaults()
		err := c.parse([]byte(text))
		if want == "" && (err != nil || c.Admission.Awake != 7 || c.Admission.Building != 3) || !strings.Contains(fmt.Sprint(err, hint.Of(err)), want) {
			t.Errorf("%q: got %+v and %v, want %q", text, c, err, want)
		}
	}
}

func TestOnlyRestrictionsNeedNoTrust(t *testing.T) {
	base := policy.Policy{Net: "off", Memory: "1g", Timeout: time.Hour, Workspace: "readonly", OpenFiles: "100"}
	for text, want := range map[string][2]bool{
		"deny = 'a.test'\nhide = 'x'\nno-presets = true\ninspect = true\nisolation = 'strict'\npids = 100\ntimeout = '1m'\nlogin = 'own'": {true, true},
		"net = 'ask'": {true, false}, "copy = true": {true, false}, "memory = '2g'": {true, false}, "timeout = '2h'": {true, false}, "open-files = 200": {true, false},
		"net = 'open'": {}, "memory = '9g'": {}, "cpus = 5": {}, "allow = 'a.test'": {}, "agent = 'none'": {}, "env = 'A=1'": {}, "backend = 'host'": {},
		"publish = 80": {}, "login = 'host'": {}, "idle = 'never'": {}, "github = 'read'": {},
	} {
		l, err := Parse("file", []byte(text), false)
		for i, under := range []policy.Policy{{}, base} {
			if _, grants := l.Split(under, policy.DefaultLimits(8, 1<<40, 1<<40)); err != nil || (len(grants.Settings()) == 0) != want[i] {
				t.Errorf("%q over %d: got %v and %v", text, i, grants.Settings(), err)
			}
		}
	}
	if got := Merge([]Layer{{Policy: base}, {Policy: policy.Policy{Isolation: "strict"}}}); got.Net != "off" || got.Workspace != "readonly" {
		t.Errorf("an isolation loosened the policy: %+v", got)
	}
}

func FuzzPolicyFile(f *testing.F) {
	for _, text := range []string{"allow = ['a.test', 1]\nidle = 0\ncopy = true", "[a.b]\n'c.d' = {e = [[]]}", "[[allow]]", "version = 1.0", "\xff\xfen\x00", "\"\" = 1"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, err := Parse("file", data, false); err == nil && (l.Policy.Check() != nil || l.Policy.Dir+l.Policy.File != "") {
			t.Fatalf("%q gave %+v", data, l.Policy)
		}
	})
}
