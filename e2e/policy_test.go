//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

func sayOK(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

func (u *user) settings(args ...string) string {
	u.t.Helper()
	var lines []string
	for _, s := range decode[hutch.Explanation](u, append([]string{"explain"}, args...)...).Settings {
		lines = append(lines, fmt.Sprintf("%s=%s %s", s.Key, s.Value, s.From[strings.LastIndex(s.From, "/")+1:]))
	}
	return strings.Join(lines, "\n")
}

func TestProjectFileGrantsOnlyOnceTrusted(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	server := testkit.ServeHTTP(t, sayOK)
	u.write("~/notes/file", "private")
	u.write("data/file", "data")
	policy := fmt.Sprintf("route = ['a.test:80=%s', 'b.test:80=%[1]s']\nro = '~/notes'\ndeny = ['b.test']\nhide = ['data', 'absent']\n", server)
	u.write("hutch.toml", policy)
	const look = "curl -fs a.test || echo no-a; curl -fs b.test || echo no-b; cat ~/notes/file data/file 2>/dev/null || true"

	r := u.try(look)
	equal(t, r.stdout, "no-a\nno-b\n")
	contains(t, r.stderr, "is not trusted, so its ro, route will not apply")
	u.refused("echo > hutch.toml || rm hutch.toml")
	u.inside("hutch trust")
	equal(t, u.call("trust", "--check").status, 1)

	contains(t, u.must("trust"), "Grants\n  ro ~/notes", "Restricts\n  hide data")
	equal(t, u.inside(look), "okno-b\nprivate")
	equal(t, u.outside("cp -r . ../twin; cd ../twin; hutch run cat ~/notes/file 2>/dev/null || echo by-path"), "by-path")

	u.must("create", "box", "-C", ".")
	u.must("stop", "box")
	for _, tampering := range []string{"sed -i /deny/d hutch.toml", "rm hutch.toml"} {
		u.inside(tampering)
		for _, command := range [][]string{{"run", "true"}, {"exec", "box", "true"}} {
			r = u.call(command...)
			equal(t, r.status, 125)
			contains(t, r.stderr, "untrusted", "hutch trust")
		}
		contains(t, u.call("trust", "--check").stdout, "Gone since it was last trusted", "deny b.test")
		u.write("hutch.toml", policy)
	}
	equal(t, u.in("box", look), "okno-b\nprivate")
	equal(t, u.outside("mv hutch.toml ci.toml; hutch trust >/dev/null; hutch run --policy ci.toml curl -s a.test; hutch run cat data/file"), "okdata")

	// A sandbox cannot edit the file of --policy for its own next start.
	u.outside("hutch create ci -C . --policy ci.toml; hutch exec ci sed -i /deny/d ci.toml; hutch stop ci")
	equal(t, u.in("ci", look), "okno-b\nprivate")
}

func TestTrustCoversCertificatesAndAsksAtATerminal(t *testing.T) {
	u := newUser(t)
	u.write("ca.pem", testkit.Read(t, testkit.ServeTLS(t, sayOK).CA))
	u.write("hutch.toml", "ca = 'ca.pem'\nenv = [\"X=\\u001b[2Jhidden\"]")
	term := u.openTerminal()
	term.enter("hutch trust")
	contains(t, term.see("Trust this?"), `X=\x1b[2Jhidden`)
	term.enter("n")
	term.see("nothing was trusted")
	equal(t, u.inside("echo ${X:-unset}"), "unset")
	u.must("trust")
	u.inside("test $X")
	u.write("ca.pem", testkit.Read(t, testkit.ServeTLS(t, sayOK).CA))
	contains(t, u.try("true").stderr, "has changed since it was trusted")
	contains(t, u.must("trust"), "ca has other certificates now")
}

func TestLayersAndIsolation(t *testing.T) {
	u := newUser(t)
	u.gitInit()
	u.write("~/.config/hutch/config.toml", "memory = '1g'\npids = 99\nallow = ['a.test']\nidle = '1m'\n[admission]\nawake = 2\n")
	u.write("hutch.toml", "\ufeff# ours\r\nmemory = '2g'\r\npids = 50\r\nallow = 'B.Test'\r\nenv = ['KEY=value']\r\n")
	equal(t, u.settings(), "allow=a.test config.toml:3\nmemory=1g config.toml:1\npids=50 hutch.toml:3\nidle=1m0s config.toml:4")
	u.must("trust")
	equal(t, u.settings("--pids", "70", "--isolation", "strict", "--allow", "c.test"), `isolation=strict flag
workspace=copy isolation strict
env=KEY hutch.toml:5
net=ask isolation strict
allow=a.test config.toml:3
allow=B.Test hutch.toml:4
allow=c.test flag
memory=2g hutch.toml:2
pids=70 flag
idle=1m0s config.toml:4`)
	u.inside("touch made", "--isolation", "strict")
	equal(t, u.outside("ls"), "hutch.toml")
	contains(t, u.try("true", "--isolation", "max").stderr, "needs a virtual machine")
	contains(t, u.try("true", "--isolation", "paranoid").stderr, "max, strict, basic")
}

func TestBadPolicyFilesNameTheirCause(t *testing.T) {
	u := newUser(t)
	for text, want := range map[string]string{
		"\n\nalow = ['a.test']":                         "hutch.toml: line 3: there is no key \"alow\"\nhint: did you mean allow?",
		"[network]\nallow = ['a.test']":                 "line 2: there is no key \"network.allow\"\nhint: put allow at the top",
		"allow = ['https://me:pw@A.test/']":             "line 1: allow: https://A.test/: a URL where a host belongs\nhint: name the host alone: A.test",
		"#\nmemory = 'lots'":                            "line 2: memory",
		"inspect = 'yes'":                               "true or false",
		"net = 'off'\nnet = 'open'":                     "already",
		"allow = [a.test]":                              "line 1",
		"version = 2\nfuture = 1":                       "newer hutch",
		"project = '/'":                                 "only a file for --policy",
		strings.Repeat("#", 2<<20):                      "larger than 1024 KiB",
		"deny = ['" + strings.Repeat("a/", 2000) + "']": "at most 2048 bytes",
	} {
		u.write("hutch.toml", text)
		for _, command := range []string{"run true", "trust"} {
			r := u.call(strings.Fields(command)...)
			contains(t, r.stderr, want)
			lacks(t, r.stderr, "pw@")
			equal(t, r.status == 0, false)
		}
	}
	u.inside("true", "--policy", os.DevNull)
}

func TestInitFitsTheProjectAndSchemaKnowsEveryFlag(t *testing.T) {
	u := newUser(t)
	u.write("package.json", `{"devDependencies": {"vite": "7"}}`)
	u.write(".env", "STRIPE_KEY=sk_live_made_up\nDEBUG=1")
	u.write("compose.yaml", "image: redis")
	u.gitInit()
	u.outside("git remote add origin git@github.com:acme/app.git; hutch init")
	text := u.read("hutch.toml")
	contains(t, text, `"5173"`, `"STRIPE_KEY@`, "localhost:6379=", `# push = ["agent/*"]`, `# github = "pr"`)
	lacks(t, text, "sk_live", "DEBUG")
	equal(t, u.try("true").stderr, "")
	contains(t, u.call("init").stderr, "exists")
	u.write("hutch.toml", regexp.MustCompile(`(?m)^# ([a-z-]+ = )`).ReplaceAllString(text, "$1"))
	equal(t, len(decode[hutch.Review](u, "trust").Grants), 7)

	var schema struct{ Properties map[string]any }
	testkit.Check(t, json.Unmarshal([]byte(u.must("schema")), &schema))
	for _, flag := range regexp.MustCompile(`(?m)^ +(?:-., )?--([a-z-]+)`).FindAllStringSubmatch(u.must("verify", "--help")+u.must("create", "--help"), -1) {
		if schema.Properties[flag[1]] == nil && !slices.Contains([]string{"help", "json", "local", "project", "policy", "if-missing", "seed"}, flag[1]) {
			t.Errorf("the schema lacks %s", flag[1])
		}
	}
}

func TestReportHasChangesRefusalsAndUsage(t *testing.T) {
	for _, mode := range []string{"live", "copy"} {
		u := newUser(t)
		u.needs("curl", "curl")
		u.outside("echo 1 > kept; echo 1 > edited; echo 1 > gone")
		u.gitInit()
		victim := u.write("~/victim", "untouched")
		r := u.try("echo 22 > edited; rm gone; ln -s "+victim+" report.json; curl -s no.test; seq 3000000 | sort -r >/dev/null; exit 3", "--report", "report.json", "--workspace", mode)
		var report hutch.Result
		testkit.Check(t, json.Unmarshal([]byte(u.read("report.json")), &report))
		equal(t, fmt.Sprint(r.status, report.Status, report.Changes, report.Refusals[0].Remedy), "3 3 [{edited modified} {gone deleted} {report.json added}]--allow no.test")
		equal(t, report.Usage.CPUSeconds > 0 && report.Usage.Seconds > 0 && report.Usage.PeakRSS > 4<<20, true)
		equal(t, u.read("~/victim"), "untouched")
		contains(t, u.outside("hutch run --report r.json --ro absent true 2>/dev/null || cat r.json"), `"status": 125`, `"error": "--ro absent`)
		contains(t, u.try("touch ran", "--report", "absent/r.json").stderr, "--report")
		if u.outside("mkdir out ~/else"); mode == "live" {
			contains(t, u.try("mv out old; ln -s ~/else out", "--report", "out/r.json").stderr, "was replaced during the run")
			contains(t, u.try("true", "--report", "out/r.json").stderr, "a link that a sandbox could have written")
		}
	}
}

func TestDenialsOfFilesExplainThemselves(t *testing.T) {
	u := newUser(t)
	u.write("~/.aws/credentials", "made up")
	u.write(".env", "A=1")
	u.write("docs/file", "")
	u.write("private/file", "")
	outside := testkit.Write(t, u.root+"/elsewhere/file", "")
	flags := []string{"--ro", "docs", "--hide", "private"}
	for path, want := range map[string]string{
		"~/.aws/credentials": "private --ro " + u.abs("~/.aws/credentials"), ".env": "hidden --ro " + u.abs(".env"), "new": "writable ",
		"docs/file": "read-only --rw " + u.abs("docs"), "private/file": "hidden drop --hide " + u.abs("private"), "/srv/x": "absent --ro /srv/x",
		"/usr/bin/env": "read-only --rw /usr/bin/env", "~": "private ",
	} {
		got := decode[hutch.PathAccess](u, slices.Concat([]string{"explain", "--path", path}, flags)...)
		equal(t, got.Access+" "+got.Remedy, want)
	}

	script := `sh -c 'cd ~; sh -c "cat .aws/credentials"'; cat .env private/file never-was ` + outside + `; echo > docs/new; echo > fine; mkdir -p /usr; true`
	untraced := u.try("set +e; "+script, flags...)
	r := u.try("set +e; "+script, append(flags, "--trace", "--name", "traced")...)
	equal(t, strings.HasPrefix(r.stderr, untraced.stderr), true)
	contains(t, r.stderr,
		"refused read "+u.abs("~/.aws/credentials")+": the host's is not shared; to allow it: --ro "+u.abs("~/.aws/credentials"),
		"--ro "+u.abs(".env"), "drop --hide", "--ro "+outside, "refused write "+u.abs("docs/new")+": it is read-only (--ro); to allow it: --rw "+u.abs("docs"))
	lacks(t, u.must("events", "traced"), "never-was", "fine", " /usr ")
	equal(t, u.inside("cat ~/.aws/credentials", "--trace", "--ro", "~/.aws/credentials"), "made up")
}

func TestVerify(t *testing.T) {
	u := newUser(t)
	u.gitInit()
	for _, flags := range []string{"", "--net off --workspace readonly", "--isolation strict --inspect", "--net open --workspace private --trace"} {
		out := u.must(strings.Fields("verify " + flags)...)
		lacks(t, out, "SURPRISE")
		contains(t, out, "secrets", "residue", "limits")
	}
	equal(t, u.outside("hutch ls; ls -A"), ".git")
	r := u.call("verify", "--backend", "host")
	equal(t, r.status, 1)
	contains(t, r.stdout, "SURPRISE")
	// A policy that keeps the probe from its fixtures cannot pass either.
	equal(t, u.call("verify", "--deny", "*.verify.test").status, 1)
	contains(t, u.call("verify", "--allow", "unlisted.verify.test").stdout, "SURPRISE: it fails for another reason")
}

func TestUsersFileNeedsTrustOnceASandboxCanWriteIt(t *testing.T) {
	for _, setUp := range []string{"echo \"deny = 'a.test'\" > config.toml; mkdir -p ~/.config/hutch; ln -s $PWD/config.toml ~/.config/hutch/", "mkdir ~/.config; ln -s $PWD ~/.config/hutch"} {
		u := newUser(t)
		u.write("~/notes/file", "private")
		u.outside(setUp)
		u.inside("true")
		u.inside(`echo "ro = '~/notes'" >> config.toml`)
		contains(t, u.try("true", "--workspace", "private").stderr, "config.toml has changed, and a sandbox has been able to write it")
		contains(t, u.must("trust"), "New since it was last trusted\n  ro ~/notes")
		equal(t, u.inside("cat ~/notes/file; rm config.toml"), "private")
		contains(t, u.try("true").stderr, "untrusted")
	}
}

func TestCreateTakesAPolicyFileAsRunDoes(t *testing.T) {
	u := newOwner(t)
	u.gitInit()
	file := u.write("~/ci.toml", "net = 'open'\nworkspace = 'live'\nhide = 'later'")
	u.must("create", "strict", "-C", ".", "--policy", file, "--isolation", "strict")
	u.must("create", "box", "-C", ".", "--policy", file)
	u.outside("echo private > later; hutch stop box")
	equal(t, u.in("box", "cat later"), "")
	u.must("set", "box", "--isolation", "strict")
	for _, name := range []string{"strict", "box"} {
		e := decode[hutch.Explanation](u, "explain", name)
		equal(t, e.Workspace+" "+e.Net, "copy ask")
	}
}

func TestExplainShowsWhatIsInForce(t *testing.T) {
	u := newOwner(t)
	u.outside("mkdir keys; echo private > keys/a.pem; hutch create box -C .")
	u.write("hutch.toml", "hide = ['*/*.pem', 'typo']\ndeny = 'a.test'")
	said := u.outside("hutch trust >/dev/null; hutch explain box --path keys/a.pem; hutch explain box")
	contains(t, said, "a.pem is writable", "only its next start brings: hide "+u.abs("keys/a.pem")+", deny a.test")
	lacks(t, said, "Denied")
	u.must("stop", "box")
	equal(t, u.in("box", "cat keys/a.pem"), "")
	contains(t, u.outside("hutch explain box --path keys/a.pem; hutch explain box; hutch allow box a.test 2>&1 || hutch set box --reset deny 2>&1"),
		"a.pem is hidden", "Denied", "nothing is hidden at "+u.abs("typo"), "remove that deny at hutch.toml:2", "deny a.test is still set, by")
}
