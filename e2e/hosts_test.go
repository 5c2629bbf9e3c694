//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/testkit"
)

// withoutUserNamespaces makes the user's hutch one that can make none, as on Ubuntu 24.04.
func (u *user) withoutUserNamespaces() *user {
	u.needs("git", "git")
	wrapper := "#!/bin/sh\nexec"
	for _, word := range append(testkit.WithoutUserNamespaces(u.t), u.hutch) {
		wrapper += " " + hint.ShellWord(word)
	}
	u.hutch = testkit.Write(u.t, u.root+"/restricted/hutch", wrapper+` "$@"`)
	u.path[0] = filepath.Dir(u.hutch)
	return u
}

const fallback = "hutch: native cannot start here, so this uses landlock, where the workspace is a copy; `hutch doctor` says why, and how to mend it\n"

func TestWithoutUserNamespacesAutoNamesItsFallback(t *testing.T) {
	u := newUser(t)
	plain := u.hutch
	u.withoutUserNamespaces()
	u.write("~/diary", "private")
	for range 2 {
		r := u.try("echo ran; ! cat " + u.abs("~/diary") + " 2>/dev/null")
		equal(t, r, result{"ran\n", fallback, 0})
	}
	equal(t, u.try("true", "--backend", "landlock"), result{})
	u.needs("util-linux", "unshare")
	doctor := u.outside(`unshare --map-root-user sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; ` + plain + ` doctor'`)
	contains(t, doctor, "warning  native", "`sudo sysctl -w user.max_user_namespaces", "ok       landlock")
	contains(t, u.outside("hutch explain"), "landlock", "HTTPS_PROXY")
	contains(t, u.outside("hutch create box 2>&1; hutch rm box"), "so this uses landlock")

	r := u.try("touch ran", "--backend", "native")
	equal(t, r.status, 125)
	contains(t, r.stderr, "user namespaces", "hint: `hutch doctor`")

	// What was remembered lapses with its cause.
	u.hutch = plain
	equal(t, u.try("pwd"), result{u.project + "\n", "", 0})
}

func TestAutoNeverFallsBackToNoWall(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.setenv("HUTCH_LANDLOCK_ABI=1")
	r := u.try("touch " + u.abs("ran"))
	equal(t, r.status, 125)
	contains(t, r.stderr, "no wall can be built here", "user namespaces", "Landlock is version 1", "hint: `hutch doctor`")
	contains(t, u.outside("hutch doctor || echo status $?"), "failed   native", "failed   landlock", "Linux 5.19", "status 1")
	equal(t, u.outside("ls"), "")
}

func TestLandlockRefusesWhatItCannotGive(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.write("notes", "")
	u.inside("echo live > notes", "--workspace", "live")
	equal(t, u.read("notes"), "live\n")
	refuses := func(flags string, words ...string) {
		t.Helper()
		r := u.try("true", strings.Fields(flags)...)
		equal(t, r.status, 125)
		contains(t, r.stderr, append(words, "landlock", "hint:")...)
	}
	u.write(".env", "A=1")
	refuses("--workspace live", ".env", "--copy")
	u.outside("rm .env")
	u.gitInit()
	refuses("--workspace live", ".git", "--copy")
	refuses("--checkpoint", ".git")
	refuses("--trace", "--trace")
	refuses("--user root", "--user")
	refuses("--service postgres", "--service")
}

func TestTheAppArmorProfileNamesThisProgram(t *testing.T) {
	u := newUser(t)
	contains(t, u.outside("hutch doctor --apparmor"), `profile hutch "`+u.hutch+`" flags=(unconfined) {`, "userns,")
	odd := u.outside(`mkdir 'a"*'; cp ` + u.hutch + ` 'a"*'; 'a"*'/hutch doctor --apparmor 2>&1 || true`)
	contains(t, odd, "cannot name")
	lacks(t, odd, "userns")
}

func TestVerifyHoldsOnLandlock(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.write(".env", "A=1")
	u.gitInit()
	contains(t, u.outside("hutch verify"), "signal one of the host's", "write the host's .git")
	equal(t, u.outside("hutch ls --json"), "[]")
}

// piTask returns a model that has Pi mend the project and commit, and the arguments for hutch.
func (u *user) piTask() (*model, []string) {
	u.needs("Node.js 24", "node")
	u.needs("npm's @earendil-works/pi-coding-agent", "pi")
	u.setenv("ANTHROPIC_API_KEY="+realKey, "SHELL=/bin/bash", "PI_OFFLINE=1")
	u.write("add.js", "exports.add = (a, b) => a - b\n")
	u.write("add.test.js", "require('node:test')('adds', () => require('node:assert').equal(require('./add').add(2, 3), 5))\n")
	u.gitInit()
	u.write(".env", "ANTHROPIC_API_KEY="+realKey)
	m := newModel(u.t,
		toolCall{"edit", map[string]any{"path": "add.js", "edits": []any{map[string]any{"oldText": "a - b", "newText": "a + b"}}}},
		toolCall{"bash", map[string]any{"command": "node --test --test-reporter=tap && git commit -qam 'Fix add'"}},
		toolCall{"bash", map[string]any{"command": "cat .env " + u.abs(".env") + "; " + searchFor(realKey)}})
	// The model's address is a setting of the user's, so that the command has no flag.
	u.write("~/.config/hutch/config.toml", fmt.Sprintf("ca = [%q]\nroute = [%q]\n", m.CA, m.Route("api.anthropic.com")))
	return m, []string{"run", "pi", "--provider", "anthropic", "--model", "sonnet", "-p", "fix the test"}
}

func TestRealPiCommitsOnLandlockAndMergeBringsItHome(t *testing.T) {
	u := newUser(t)
	if !testkit.IsElsewhere() {
		u.withoutUserNamespaces()
	}
	m, args := u.piTask()
	r := u.finish(u.command(u.hutch, args...))
	equal(t, u.succeeded("pi", r), "all done")
	contains(t, r.stderr, fallback)
	contains(t, m.transcript, "# pass 1", "found-0")
	lacks(t, m.transcript, realKey)
	equal(t, fmt.Sprint(m.keys), "map["+realKey+":true]")
	equal(t, u.read("add.js"), "exports.add = (a, b) => a - b\n")

	u.outside(regexp.MustCompile(`hutch merge [\w-]+`).FindString(r.stderr))
	equal(t, u.read("add.js"), "exports.add = (a, b) => a + b\n")
	equal(t, u.outside("git log -1 --format='%an: %s'; git status --short"), "Ada: Fix add\n?? .env")
	equal(t, u.read(".env"), "ANTHROPIC_API_KEY="+realKey)
}

func TestRealPiInADefaultDockerContainer(t *testing.T) {
	const test = "TestRealPiCommitsOnLandlockAndMergeBringsItHome"
	t.Setenv("SANDBOX_CLI", "docker")
	engine := testkit.RequireEngine(t)
	dir, tests := testkit.Portable(t, test, "cmd/hutch")
	flags, path := []string{"--volume=" + dir + ":" + dir + ":ro"}, "/usr/bin"
	for _, program := range []string{"node", "pi"} {
		bin := filepath.Dir(testkit.Require(t, program, "run .ci/install"))
		if volume := fmt.Sprintf("--volume=%s:%[1]s:ro", filepath.Dir(bin)); !slices.Contains(flags, volume) && !strings.HasPrefix(bin, "/usr/") {
			flags = append(flags, volume)
		}
		path = bin + ":" + path
	}
	contains(t, engine.Do(slices.Concat(engine.Default(append(flags, "--env=PATH="+path)...), []string{"sh", "-c", `"$@" 2>&1 || true`, "-"}, tests)...), "--- PASS: "+test)
}

func TestLandlockShutsTheWaysRoundTheGate(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.needs("python3", "python3")
	_, port, _ := net.SplitHostPort(testkit.Serve(t, "tcp", "127.0.0.1:0", testkit.Greet))
	for name, code := range map[string]string{
		"io_uring":  "assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) >= 0",
		"udp":       "socket(AF_INET, SOCK_DGRAM)",
		"mapped":    "socket(AF_INET6).connect(('::ffff:127.0.0.1', " + port + "))",
		"datagram":  "socket(AF_UNIX, SOCK_DGRAM)",
		"fast open": "socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', " + port + "))",
		"any":       "create_connection(('0.0.0.0', " + port + "))",
		"bind":      "s = socket(); s.bind(('', 0)); s.listen(); assert s.getsockname()[0] == '0.0.0.0'",
		"ipc":       "id = libc.shmget(0, 4096, 0o600); libc.shmctl(id, 0, None); assert id >= 0",
	} {
		u.write("try.py", "import ctypes\nfrom socket import *\nlibc = ctypes.CDLL(None)\n"+code)
		if u.finish(u.command("/bin/sh", "-c", "python3 try.py")).status == 0 { // else this kernel lacks it
			contains(t, u.refused("python3 try.py", "--net", "open").stderr+name, "try.py")
		} else if name == "udp" {
			t.Error("the control fails")
		}
	}
}

func TestALastingSandboxOnLandlock(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.write("notes", "first\n")
	u.gitInit()
	u.outside("hutch create box -C .")
	defer u.outside("hutch rm --force box")
	u.outside(`hutch exec box -- sh -ec 'echo kept > ~/memory; echo second > notes; git commit -qam Second'; hutch exec box -d -- sleep 600`)
	contains(t, u.outside("hutch ps box"), "sleep 600")
	u.outside(`pid=$(hutch exec box -- sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'); hutch exec box -- sh -c "kill $pid"`)
	u.outside("hutch sleep box")
	contains(t, u.outside("hutch ls --json"), `"asleep"`, `"landlock"`)
	equal(t, u.outside(`hutch stop box; hutch exec box -- sh -c 'cat ~/memory notes'`), "kept\nsecond")
	equal(t, u.outside("hutch stop box; cat notes; hutch merge box; cat notes; git log -1 --format=%s"), "first\nsecond\nSecond")
}

func TestUnderWSLNothingLeadsToWindows(t *testing.T) {
	u := newUser(t)
	u.needs("python3", "python3")
	u.setenv("WSL_DISTRO_NAME=Ubuntu", "WSL_INTEROP=/run/WSL/1_interop")
	contains(t, u.outside("hutch doctor"), "wsl", "not yet run on real hardware")
	for _, backend := range []string{"native", "landlock"} {
		lacks(t, u.inside("env; ! ls /run/WSL /init 2>/dev/null", "--backend", backend), "WSL_")
		u.inside("python3 -c 'import socket; socket.socket(socket.AF_INET)'", "--backend", backend)
		u.refused("python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'", "--backend", backend)
	}
}

func TestLandlockShieldsTheGuestAndTheHostsTerminals(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.needs("python3", "python3")
	u.write("reach.py", `import ctypes, os, sys
libc, pid = ctypes.CDLL(None), os.getppid() if sys.argv[1] == 'guest' else os.getpid()
for task in os.listdir(f'/proc/{pid}/task'):
    if libc.kill(int(task), 0) == 0 or libc.tgkill(pid, int(task), 0) == 0: print('signal')
    if libc.open(f'/proc/{pid}/task/{task}/mem'.encode(), 0) >= 0: print('memory')`)
	equal(t, u.inside("exec python3 reach.py guest"), "")
	equal(t, u.inside("exec python3 reach.py self"), "signal\nmemory")

	neither := "python3 -c \"import os; os.open('" + u.write("~/diary", "") + "', 3)\""
	u.outside(neither)
	u.refused(neither)
	equal(t, u.inside("ulimit -n; ulimit -v", "--open-files", "99", "--address-space", "100MiB"), "99\n102400")
}

func TestLandlockKeepsAHostsSocketShutUnderAnyName(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.needs("python3", "python3")
	shared, err := os.MkdirTemp("", "h")
	testkit.Check(t, err)
	defer os.RemoveAll(shared)
	testkit.Serve(t, "unix", shared+"/s", testkit.Greet)
	u.write("try.py", `import os, socket, sys
def connects(path): return socket.socket(socket.AF_UNIX).connect_ex(path) == 0
os.chdir(os.environ['TMPDIR']); os.link(sys.argv[1] + '/s', 'linked')
own = socket.socket(socket.AF_UNIX); own.bind('own'); own.listen()
print(connects('own'), connects('linked'))
decoy = socket.socket(socket.AF_UNIX); decoy.bind('s'); os.chdir(sys.argv[1]); decoy.listen()
print(connects('s'))`)
	equal(t, u.inside("python3 try.py "+shared, "--rw", shared), "True False\nFalse")
}

func TestLandlockKeepsSharesAsTheyWereAsked(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	share := filepath.Dir(u.write("~/real/file", "real")) + ":~/conf"
	u.inside("rm ~/conf; mkdir ~/conf; echo planted > ~/conf/file", "--ro", share)
	equal(t, u.inside("cat ~/conf/file ~/conf.moved-*/file", "--ro", share), "realplanted")

	u.write(".env", "A=1")
	u.write("hutch.toml", `net = "off"`)
	contains(t, u.try("true", "--ro", ".env").stderr, "cannot protect", "--rw")
	equal(t, u.inside("cat .env", "--rw", ".env"), "A=1")
	if os.Geteuid() == 0 {
		theirs := u.write("~/shared/theirs", "")
		testkit.Check(t, os.Chown(theirs, 1234, 1234))
		flags := []string{"--backend", "landlock", "--rw", filepath.Dir(theirs)}
		u.hutch = testkit.Hutch(t)
		u.refused("chmod 666 "+theirs, flags...)
		u.inside("touch "+theirs+"2; chmod 666 "+theirs+"2", flags...)
	}
}

func TestAServerOnLandlockIsWokenByAVisitor(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.needs("python3 and curl", "python3", "curl")
	u.outside("hutch create box -p 18301; hutch exec box -- sh -c 'echo hello > page'; hutch exec box -d python3 -m http.server 18301")
	defer u.outside("hutch rm --force box")
	const fetch = "curl -sf -m 10 --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:18301/page"
	equal(t, u.outside(fetch+"; hutch exec box -- "+fetch), "hello\nhello")
	contains(t, u.outside("hutch sleep box; hutch ls"), "asleep")
	equal(t, u.outside("curl -sf -m 10 127.0.0.1:18301/page"), "hello")
}

func TestInstalledPackagesWorkInLandlocksCopy(t *testing.T) {
	u := newUser(t).withoutUserNamespaces()
	u.write(".gitignore", "node_modules\n.venv\n")
	u.write("packages/own/index.js", "old")
	u.gitInit()
	u.write(".venv/pyvenv.cfg", "")
	u.write(".venv/bin/where", "#!/bin/sh\necho "+u.project+"/.venv "+u.project+"2")
	u.outside("mkdir node_modules; cd node_modules; ln -s ../packages/own own; mkdir big; cd big; seq 600 | while read n; do : > $n; done")
	const script = `echo new > packages/own/index.js; cat node_modules/own/index.js; echo x > node_modules/big/1; .venv/bin/where | sed "s|$PWD|.|"`
	equal(t, u.inside(script), "new\n./.venv "+u.project+"2")
	equal(t, u.read("node_modules/big/1"), "")
	r := u.refused("cat node_modules/big/2; cat node_modules/big/1", "--hide", "node_modules/big/1")
	contains(t, r.stderr, "read-only links", "big/1: Permission denied")
}
