package policy

import (
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func rules(texts string) (list []Rule) {
	for text := range strings.FieldsSeq(texts) {
		list = append(list, Rule{Pattern: must(ParsePattern(text)), Origin: text})
	}
	return list
}

func TestJudge(t *testing.T) {
	allow := rules("a.test *.b.test git.test:22 bad.b.test")
	deny := rules("bad.b.test *.ads.b.test half.b.test:80 old.test")
	routes := []Route{must(ParseRoute("db.test:5432=10.0.0.5:6543")), must(ParseRoute("old.test:80=10.0.0.5:80"))}
	for _, c := range []struct {
		mode                   NetMode
		to, rule, dial, remedy string // no dial means a refusal
	}{
		{NetList, "A.test.:443", "a.test", "a.test:443", ""},
		{NetList, "a.test:80", "a.test", "a.test:80", ""},
		{NetList, "a.test:22", "default", "", "--allow a.test:22"},
		{NetList, "www.a.test:443", "default", "", "--allow www.a.test"},
		{NetList, "aa.test:443", "default", "", "--allow aa.test"},
		{NetList, "a.test.evil.test:443", "default", "", "--allow a.test.evil.test"},
		{NetList, "x.y.b.test:443", "*.b.test", "x.y.b.test:443", ""},
		{NetList, "b.test:443", "default", "", "--allow b.test"},
		{NetList, "x.notb.test:443", "default", "", "--allow x.notb.test"},
		{NetList, "git.test:22", "git.test:22", "git.test:22", ""},
		{NetList, "git.test:443", "default", "", "--allow git.test"},
		{NetList, "BAD.b.test.:443", "deny bad.b.test", "", "drop --deny bad.b.test"},
		{NetList, "x.ads.b.test:443", "deny *.ads.b.test", "", "drop --deny '*.ads.b.test'"},
		{NetList, "half.b.test:80", "deny half.b.test:80", "", "drop --deny half.b.test:80"},
		{NetList, "half.b.test:443", "*.b.test", "half.b.test:443", ""},
		{NetList, "db.test:5432", "route db.test:5432=10.0.0.5:6543", "10.0.0.5:6543", ""},
		{NetList, "db.test:5433", "default", "", "--route db.test:5433=10.0.0.5:5433"},
		{NetList, "old.test:80", "deny old.test", "", "drop --deny old.test"},
		{NetList, "10.0.0.5:6543", "default", "", "--route 10.0.0.5:6543=10.0.0.5:6543"},
		{NetOpen, "any.test:9", "net open", "any.test:9", ""},
		{NetOpen, "bad.b.test:9", "deny bad.b.test", "", "drop --deny bad.b.test"},
		{NetOff, "unlisted.test:443", "net off", "", "--net list --allow unlisted.test"},
		{NetOff, "db.test:5432", "net off", "", "--net list"},
	} {
		got := NewNetwork(c.mode, allow, deny, routes).Judge(must(ParseEndpoint(c.to)))
		if got.Allowed != (c.dial != "") || got.Rule != c.rule || got.Remedy != c.remedy || got.Allowed && got.Dial.String() != c.dial {
			t.Errorf("%s, %s: got %+v; want %+v", c.mode, c.to, got, c)
		}
	}
}

func TestTheIndexAgreesWithMatches(t *testing.T) {
	const name = `[ab]{1,2}(\.[ab]{1,2}){0,2}`
	patterns, endpoints := rapid.StringMatching(`(\*\.)?`+name+`(:22|:443)?`), rapid.StringMatching(name+`:(22|80|443)`)
	rapid.Check(t, func(t *rapid.T) {
		allow, deny := rules(patterns.Draw(t, "allow")), rules(patterns.Draw(t, "deny"))
		to := must(ParseEndpoint(endpoints.Draw(t, "to")))
		want := allow[0].Matches(to) && (allow[0].Port != 0 || to.Port != 22) && !deny[0].Matches(to)
		if got := NewNetwork(NetList, allow, deny, nil).Judge(to); got.Allowed != want {
			t.Fatalf("got %+v; want allowed = %t", got, want)
		}
	})
}

func TestVet(t *testing.T) {
	allow := append(rules("mirror.test"), Rule{Pattern: Pattern{Host: "mirror.test"}, Origin: "@registries", Mirror: true})
	network := NewNetwork(NetOpen, allow, rules("8.8.4.4 10.9.9.9"), []Route{must(ParseRoute("db.test:443=localhost:5432"))})
	own := []netip.Addr{netip.MustParseAddr("9.9.9.9")}
	for _, c := range []struct{ host, addr, refusedBy string }{
		{"a.test", "8.8.8.8", ""},
		{"a.test", "127.0.0.1", "loopback address"},
		{"a.test", "::ffff:10.0.0.1", "private address"},
		{"a.test", "169.254.1.1", "link-local address"},
		{"a.test", "0.0.0.0", "reserved address"},
		{"a.test", "::ffff:9.9.9.9", "own address"},
		{"a.test", "::ffff:8.8.4.4", "deny 8.8.4.4"},
		{"db.test", "127.0.0.1", ""},
		{"mirror.test", "10.0.0.1", ""},
		{"mirror.test", "10.9.9.9", "deny 10.9.9.9"},
	} {
		got := network.Vet(network.Judge(Endpoint{Host(c.host), 443}), netip.MustParseAddr(c.addr), own)
		if got.Allowed != (c.refusedBy == "") || !got.Allowed && (got.Rule != c.refusedBy || got.Remedy == "") {
			t.Errorf("%s at %s: got %+v; want refused by %q", c.host, c.addr, got, c.refusedBy)
		}
	}
}

func TestNobodyIsAskedAboutTelemetry(t *testing.T) {
	judge := func(host Host, allow ...Rule) Verdict {
		n := NewNetwork(NetAsk, allow, nil, nil)
		n.Telemetry = []string{"stats.test"}
		return n.Judge(Endpoint{host, 443})
	}
	if v := judge("stats.test"); v.Allowed || v.Ask || v.Remedy != "" || v.Rule != TelemetryRule {
		t.Errorf("telemetry: %+v", v)
	}
	if v := judge("other.test"); !v.Ask {
		t.Errorf("another host: %+v", v)
	}
	if v := judge("stats.test", Rule{Pattern: Pattern{Host: "stats.test"}, Origin: "stats.test"}); !v.Allowed {
		t.Errorf("with an allow: %+v", v)
	}
}
