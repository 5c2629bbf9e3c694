package seatbelt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/backend"
)

func grant(kind backend.MountKind, path string, writable bool) backend.Mount {
	return backend.Mount{Kind: kind, Source: path, Target: path, Writable: writable}
}

func cover(kind backend.MountKind, path string) backend.Mount {
	return backend.Mount{Kind: kind, Target: path}
}

func compiled(t testing.TB, mounts ...backend.Mount) *profile {
	t.Helper()
	p, err := compile(rules{program: "/Users/me/bin/hutch", mounts: mounts, port: 50123, badge: "badge"})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

var pathRule = regexp.MustCompile(`(?m)^\((allow|deny) ([^(]+) \((subpath|literal) \(param "P(\d+)"\)\)\)$`)

// allows is a model of Seatbelt: the last rule that matches wins, and one for the very operation beats one for its family.
func (p *profile) allows(operation, file string) bool {
	for _, name := range []string{operation, operation[:strings.LastIndexByte(operation, '-')] + "*"} {
		for _, rule := range slices.Backward(pathRule.FindAllStringSubmatch(p.text.String(), -1)) {
			i, _ := strconv.Atoi(rule[4])
			if slices.Contains(strings.Fields(rule[2]), name) && (file == p.paths[i] || rule[3] == "subpath" && within(file, p.paths[i])) {
				return rule[1] == "allow"
			}
		}
	}
	return false
}

func TestPathsGetWhatThePlanSays(t *testing.T) {
	p := compiled(t,
		grant(backend.System, "/opt/homebrew", false),
		cover(backend.Hide, "/Users/me/app/api/conf/.env"),
		grant(backend.Shared, "/Users/me/app", true),
		cover(backend.Seal, "/Users/me/app/.git"),
		grant(backend.Shared, "/Users/me/app/vendor", false),
		cover(backend.Hide, "/Users/me/app/keys"),
		cover(backend.Seal, "/Users/me/app/keys/sealed"),
		grant(backend.Shared, "/Users/me/app/keys/public", false),
		grant(backend.Private, "/Users/me/state/home", true),
	)
	operations := map[rune]string{
		'm': "file-read-metadata", 'r': "file-read-data", 'c': "file-clone", 'x': "process-exec", 'w': "file-write-data",
		'l': "file-link", 'u': "file-write-unlink", 'n': "file-write-create", 's': "network-outbound",
	}
	for file, want := range map[string]string{
		"/opt/homebrew/bin/node":       "mrcx",
		"/opt/homebrew/var/postgres":   "",
		"/Users/me":                    "m",
		"/Users/me/.ssh/id_rsa":        "",
		"/Users/me/bin/hutch":          "mrcx",
		"/Users/me/app":                "mrcxwl",
		"/Users/me/apple":              "",
		"/Users/me/app/main.go":        "mrcxwlun",
		"/Users/me/app/api":            "mrcxwl",
		"/Users/me/app/api/conf":       "mrcxwl",
		"/Users/me/app/api/conf/.env":  "m",
		"/Users/me/app/api/conf/other": "mrcxwlun",
		"/Users/me/app/.git":           "mrcx",
		"/Users/me/app/.git/hooks/x":   "mrcx",
		"/Users/me/app/vendor/x":       "mrcx",
		"/Users/me/app/keys/private":   "",
		"/Users/me/app/keys/sealed":    "",
		"/Users/me/app/keys/public/x":  "mrcx",
		"/Users/me/state/vault":        "",
		"/Users/me/state/home/socket":  "mrcxwluns",
	} {
		for letter, operation := range operations {
			if got := p.allows(operation, file); got != strings.ContainsRune(want, letter) {
				t.Errorf("%s on %s: allowed is %v", operation, file, got)
			}
		}
	}
}

func TestDataVolumeIsNoWayRoundACover(t *testing.T) {
	p := compiled(t, grant(backend.Shared, "/", false), cover(backend.Hide, "/Users/me/.ssh"))
	if !p.allows("file-read-data", "/Users/me/notes") || p.allows("file-read-data", dataVolume+"/Users/me/.ssh/id_rsa") {
		t.Error(p.text.String())
	}
	if i := slices.IndexFunc(systemFolders, func(dir string) bool { return within(dataVolume, dir) || within("/Library/Keychains", dir) }); i >= 0 {
		t.Errorf("%s holds too much", systemFolders[i])
	}
}

func FuzzNoPathChangesTheText(f *testing.F) {
	for _, name := range []string{`a"))(allow default)(("`, "two words", `back\`, "new\nline", "; x", "日本語", "a=b", "-p", "\xff", "%s"} {
		f.Add(name)
	}
	with := func(t testing.TB, name string) *profile {
		return compiled(t, grant(backend.Shared, "/w/"+name, true), cover(backend.Hide, "/w/"+name+"/.env"))
	}
	plain := with(f, "plain").text.String()
	f.Fuzz(func(t *testing.T, name string) {
		if strings.ContainsAny(name, "/\x00") || slices.Contains([]string{"", ".", ".."}, name) {
			t.Skip()
		}
		if args := with(t, name).arguments(); args[1] != plain || !slices.Contains(args, "P1=/w/"+name) || args[len(args)-1] != "--" {
			t.Errorf("the arguments are %q", args)
		}
	})
}

func TestOnlyTheGateAndAFewServicesAreOpen(t *testing.T) {
	text := regexp.MustCompile(`(?m)^;.*$`).ReplaceAllString(compiled(t).text.String(), "")
	if !strings.HasPrefix(text, "(version 1)\n(deny default)\n") || strings.Count(text, "(") != strings.Count(text, ")") {
		t.Errorf("it is malformed:\n%s", text)
	}
	want := `[(allow network-outbound (remote tcp4 "localhost:50123")) (allow network-inbound (local tcp4 "localhost:50123"))]`
	if got := fmt.Sprint(regexp.MustCompile(`\(allow network.*`).FindAllString(text, -1)); got != want {
		t.Errorf("the network has %s", got)
	}
	for _, word := range []string{"SecurityServer", "securityd", "pasteboard", "appleevent", "launchservices", "lsopen", "job-creation", "dnssd", "mDNS", "procargs", "user-preference"} {
		if strings.Contains(text, word) {
			t.Errorf("it names %s", word)
		}
	}
}

func TestRefusesWhatItCannotEnforce(t *testing.T) {
	for _, m := range []backend.Mount{
		{Kind: backend.Shared, Source: "/a", Target: "/b"}, {Kind: backend.Memory, Target: "/tmp"}, grant(backend.Overlay, "/a", true),
		cover(backend.Hide, "a"), cover(backend.Hide, "/a/"), cover(backend.Hide, "/a/../b"), cover(backend.Seal, "/a\x00b"), cover(backend.Seal, ""),
	} {
		if _, err := compile(rules{program: "/hutch", mounts: []backend.Mount{m}}); err == nil {
			t.Errorf("it takes %+v", m)
		}
	}
	for _, plan := range []backend.Plan{{LocalPorts: []uint16{5432}}, {Trace: func(backend.Access) {}}, {Limits: backend.Limits{NeedCPUs: true}}} {
		if check(plan) == nil {
			t.Errorf("it takes %+v", plan)
		}
	}
	if err := check(backend.Plan{Limits: backend.Limits{CPUs: 2, Memory: 1 << 30}}); err != nil {
		t.Error(err)
	}
	if said := explain("sandbox-exec: sandbox_apply: Operation not permitted"); !strings.Contains(said, "inside another") {
		t.Error(said)
	}
}
