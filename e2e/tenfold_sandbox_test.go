//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestTenTimesTheLimitsOfAPolicy(t *testing.T) {
	u := newRepository(t)
	server := testkit.ServeTLS(t, sayOK)
	run := func(flags ...string) string {
		return u.refusal("", append(append([]string{"run"}, flags...), "true")...)
	}
	with := func(policy string) string { return run("--policy", u.write("~/policy.toml", policy)) }
	tryTenfold(t, func() string { return u.outside("git status --short; hutch ls") }, []documentedLimit{
		{"a policy file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return with(padded("", n)) }},
		{"config.toml", 1 << 20, 1 << 20, "1024 KiB", func(n int) string {
			defer os.Remove(u.write("~/.config/hutch/config.toml", padded("", n)))
			return run()
		}},
		{"a rule", 2 << 10, 2 << 10, "at most 2048 bytes", func(n int) string { return run("--allow", "GET a.test/"+letters(n-11)) }},
		{"the allows", 20000, 20000, "1024 KiB", func(n int) string { return with("allow = [" + numbered(n, "'h%d.test'", ",") + "]") }},
		{"the denies", 20000, 20000, "1024 KiB", func(n int) string { return with("deny = [" + numbered(n, "'h%d.test'", ",") + "]") }},
		{"the rules in one list", 20000, 20000, "over 20000 such rules", func(n int) string { return with("deny = '" + strings.Repeat("test,", n-1) + "test'") }},
		{"a host name", 253, 200, "at most 253", func(n int) string { return run("--deny", strings.Repeat("a.", (n-5)/2)+"xtest") }},
		{"a variable", 127 << 10, 100 << 10, "128 KiB", func(n int) string { return run("--env-file", u.write("~/env", "A="+letters(n))) }},
		{"--env-file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return run("--env-file", u.write("~/env", padded("A=1", n))) }},
		{"--ca", 2 << 20, 2 << 20, "2048 KiB", func(n int) string { return run("--ca", u.write("~/ca.pem", padded(testkit.Read(t, server.CA), n))) }},
		{"a name", 200, 200, "200 bytes", func(n int) string { return run("--name", letters(n)) }},
		{"the services", 2, 16, "over 500 keys", func(n int) string {
			u.needs("python3", "python3")
			return with(numbered(n, "[services.s%d]\ncommand = ['python3', '-m', 'http.server']\nport = 8000", "\n"))
		}},
		{"HTTP headers", 200 << 10, 256 << 10, "over 256 KiB", func(n int) string {
			u.write("~/shared/headers", numbered(n>>10, "X-%04d: "+letters(1010), "\n"))
			// curl sends no more than 1 MiB of them.
			const send = `exec 3<>/dev/tcp/plain.test/80; (trap '' PIPE; printf 'GET / HTTP/1.1\r\nHost: plain.test\r\n'; sed 's/$/\r/' "$0"; printf '\n\r\n') >&3 2>/dev/null &
				read -r _ status _ <&3; echo $status; test $status = 200`
			return u.refusal("", "run", "--route=plain.test:80="+testkit.ServeHTTP(t, sayOK), "--ro", u.abs("~/shared"), "bash", "-c", send, u.abs("~/shared/headers"))
		}},
		{"a copy", 1 << 20, 1 << 30, "over the limit of 1 GiB", func(n int) string {
			defer os.Remove(u.sparse("large", n))
			return run("--copy")
		}},
	})
}

func TestTenTimesTheLimitsOfALastingSandbox(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	u.outside("printf first-value | hutch secret set WORD; printf first-value | hutch secret set FILE --file '~/file'")
	kept := func() string {
		return u.outside("hutch secret ls; hutch exec box ls; hutch run --reveal WORD --reveal FILE sh -c 'echo $WORD | cksum; cksum ~/file'; ls")
	}
	tryTenfold(t, kept, []documentedLimit{
		{"a secret", 16 << 10, 16 << 10, "16384 bytes", func(n int) string { return u.refusal(letters(n), "secret", "set", "WORD") }},
		{"a secret file", 64 << 10, 64 << 10, "64 KiB", func(n int) string { return u.refusal(letters(n), "secret", "set", "FILE", "--file", "~/file") }},
		{"a scope", 20, 1000, "at most 1000 secrets", func(n int) string {
			return u.refusal("", "secret", "import", u.write("~/env", numbered(n, "S%d=made-up-value", "\n")), "--scope=shared:many")
		}},
		{"a name", 200, 200, "200 bytes", func(n int) string { return u.refusal("", "fork", "box", letters(n)) }},
		{"what cp brings out", 1 << 20, 1 << 30, "too-large", func(n int) string {
			u.in("box", fmt.Sprintf(`python3 -c 'open("large", "w").truncate(%d)'`, n))
			return u.refusal("", "cp", "box:large", fmt.Sprint("large-", n))
		}},
		{"code", 8 << 20, 8 << 20, "8 MiB", func(n int) string { return u.refusal(padded("1", n), "code", "box", "-l", "python", "-") }},
	})
}

func TestTenTimesTheResourcesOfASandbox(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "--memory=64m", "--disk=16m", "--open-files=50", "--address-space=1g")
	u.must("create", "forks", "--pids=30")
	u.in("box", "echo first > notes")
	in := func(args ...string) string { return u.refusal("", append([]string{"exec", "box", "--"}, args...)...) }
	// A watcher may look late, so what is beyond a limit waits for it.
	linger := func(over bool) int { return map[bool]int{true: int(testkit.Patience.Seconds())}[over] }
	tryTenfold(t, func() string { return fmt.Sprint(u.in("box", "cat notes"), u.stats("box").KeeperPID) }, []documentedLimit{
		{"--memory", 32, 64, "memory limit of 64 MiB", func(n int) string { return in(hogFor(n, time.Duration(linger(n > 64))*time.Second)...) }},
		{"--disk", 8, 16, "disk limit of 16 MiB", func(n int) string {
			defer u.in("box", "rm ~/large")
			return in("sh", "-ec", fmt.Sprintf("head -c %d /dev/zero > ~/large; sleep %d", n<<20, linger(n > 16)))
		}},
		{"--open-files", 40, 50, "Too many open files", func(n int) string {
			return in("python3", "-c", fmt.Sprintf("[open('notes') for _ in range(%d)]", n))
		}},
		{"--address-space", 512, 1024, "Cannot allocate memory", func(n int) string {
			return in("python3", "-c", fmt.Sprintf("import mmap; mmap.mmap(-1, %d, mmap.MAP_PRIVATE, 0)", n<<20))
		}},
		{"--file-size", 1 << 20, 1 << 20, "file-size limit of 1 MiB", func(n int) string {
			return u.refusal("", "run", "--file-size=1m", "sh", "-c", fmt.Sprintf("head -c %d /dev/zero > large", n))
		}},
		{"--pids", 10, 30, "pids limit of 30", func(n int) string {
			defer u.must("stop", "forks")
			return u.refusal("", "exec", "forks", "--", "sh", "-c", forkLoop(n))
		}},
	})
}

func TestTenTimesTheLimitsOfAnImage(t *testing.T) {
	u := newOwner(t)
	imported := func(count int, layer []byte) string {
		list := func(entry string) string { return strings.Repeat(entry+",", count-1) + entry }
		config := fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%s]}}`, runtime.GOARCH, list(fmt.Sprintf(`"sha256:%x"`, sha256.Sum256(layer))))
		u.write("~/image.tar", string(testkit.Tar(t, testkit.File{Name: "layer.tar", Content: string(layer)}, testkit.File{Name: "config.json", Content: config},
			testkit.File{Name: "manifest.json", Content: `[{"Config": "config.json", "Layers": [` + list(`"layer.tar"`) + "]}]"})))
		return u.refusal("", "image", "import", u.abs("~/image.tar"), "layered")
	}
	tryTenfold(t, func() string { return fmt.Sprint(u.must("image", "ls", "--json"), u.stored("layers")) }, []documentedLimit{
		{"its layers", 127, 127, "it has over 127 layers", func(n int) string { return imported(n, testkit.Tar(t, testkit.File{Name: "file"})) }},
		{"a layer", 1 << 20, 64 << 30, "over 64 GiB", func(n int) string {
			// Only the beginning of a large one is there, which is enough to tell its size.
			var layer bytes.Buffer
			testkit.Check(t, tar.NewWriter(&layer).WriteHeader(&tar.Header{Name: "large", Mode: 0o644, Size: int64(n)}))
			return imported(1, append(layer.Bytes(), make([]byte, 1<<20+1024)...))
		}},
	})
}

// The reference is made from a schema, and not from the code that refuses.
func TestTenTimesTheRangesInTheReference(t *testing.T) {
	u := newPlanner(t)
	plan := u.write("~/p.toml", "[[task]]\nid = 'a'\ncommand = 'true'\n")
	var limits []documentedLimit
	for _, row := range regexp.MustCompile("`((?:admission|kubernetes|plans)\\.\\w+)` \\| [01] to (\\d+) ").FindAllStringSubmatch(testkit.Read(t, "../docs/reference/policy.md"), -1) {
		most, _ := strconv.Atoi(row[2])
		limits = append(limits, documentedLimit{row[1], most, most, " to " + row[2], func(n int) string {
			defer os.Remove(u.write("~/.config/hutch/config.toml", fmt.Sprint(row[1], " = ", n)))
			return u.refusal("", "plan", plan, "--dry-run")
		}})
	}
	equal(t, len(limits), 8)
	tryTenfold(t, func() string { return u.outside(allRefs) }, limits)
}

func TestTenTimesTheLimitsOfAPush(t *testing.T) {
	u := newUser(t)
	u.needs("curl", "curl")
	host := serveGit(u, "git.test")
	u.write("~/.git-credentials", "https://ada:"+gitToken+"@git.test\n")
	u.outside("git config --global credential.helper store; git remote add origin https://git.test/acme/app.git")
	kept := func() string { return u.outside("git -C " + host.dir + "/acme/app.git for-each-ref") }
	tryTenfold(t, kept, []documentedLimit{
		{"the refs", 3, 1000, "over 1000 refs", func(n int) string {
			// git itself takes a minute to match 10,000 refs.
			script := fmt.Sprintf(`{ seq -f "006c%040d $(git rev-parse HEAD) refs/heads/agent/%%05g" %d | tr -d '\n'; printf 0000; git pack-objects -q --stdout; } >/tmp/push
				curl -sS --fail-with-body -H 'Content-Type: application/x-git-receive-pack-request' --data-binary @/tmp/push https://git.test/acme/app.git/git-receive-pack`, 0, n)
			return u.refusal("", slices.Concat([]string{"run", "--push=agent/*"}, host.Flags("git.test"), []string{"sh", "-c", script})...)
		}},
	})
	tryTenfold(t, kept, heavy(documentedLimit{"the commits", 20000, 20000, "not among the 20000", func(n int) string {
		script := fmt.Sprintf(`git init -q --bare /tmp/many; cd /tmp/many; git remote add origin https://git.test/acme/app.git; git fetch -q origin agent/00001:many
			git config pack.window 0; git config core.compression 0; git config http.version HTTP/1.1
			seq %d | sed 's|.*|commit refs/heads/many\ncommitter A <a@a.test> & +0000\ndata 0|; 1s|$|\nfrom refs/heads/many^0|' | git fast-import --quiet
			git push -q origin many:agent/00001`, n)
		return u.refusal("", slices.Concat([]string{"run", "--push=agent/*"}, host.Flags("git.test"), []string{"sh", "-ec", script})...)
	}}))
	equal(t, u.outside("git -C "+host.dir+"/acme/app.git for-each-ref refs/heads/agent | wc -l"), "3")
}
