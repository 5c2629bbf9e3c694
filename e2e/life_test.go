//go:build linux

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

// newOwner returns a user whose lasting sandboxes are stopped when the test ends.
func newOwner(t *testing.T) *user {
	u := newUser(t)
	u.needs("python3", "python3")
	u.needs("util-linux", "setsid", "cksum", "date", "timeout")
	t.Cleanup(func() {
		// Not u.command, whose own clean-up would come too late.
		stop := exec.Command(u.hutch, "stop", "--all")
		stop.Env = u.env
		if out, err := stop.CombinedOutput(); err != nil {
			t.Errorf("stop --all: %v\n%s", err, out)
		}
	})
	return u
}

// call runs hutch.
func (u *user) call(args ...string) result {
	u.t.Helper()
	return u.finish(u.command(u.hutch, args...))
}

// must requires hutch to succeed, and returns what it printed.
func (u *user) must(args ...string) string {
	u.t.Helper()
	return u.succeeded("hutch "+strings.Join(args, " "), u.call(args...))
}

// in requires a script to succeed in a lasting sandbox.
func (u *user) in(name, script string) string {
	u.t.Helper()
	return u.must("exec", name, "--", "sh", "-ec", script)
}

func decode[T any](u *user, args ...string) (value T) {
	u.t.Helper()
	testkit.Check(u.t, json.Unmarshal([]byte(u.must(append(args, "--json")...)), &value))
	return value
}

func (u *user) stats(name string) hutch.Stats  { return decode[hutch.Stats](u, "stats", name) }
func (u *user) ps(name string) []hutch.Process { return decode[[]hutch.Process](u, "ps", name) }

func (u *user) states() string {
	var states []string
	for _, s := range decode[[]hutch.Sandbox](u, "ls") {
		states = append(states, s.Name+":"+s.State)
	}
	return strings.Join(states, " ")
}

func (u *user) awaitStates(want string) {
	u.t.Helper()
	testkit.Eventually(u.t, want, func() bool { return u.states() == want })
}

func (u *user) awaitLog(name, id, text string) {
	u.t.Helper()
	testkit.Eventually(u.t, "the log has "+text, func() bool { return strings.Contains(u.must("logs", name, id), text) })
}

// counter serves on port 7000 how many connections it has had.
const counter = `
import socket
server, count = socket.create_server(("127.0.0.1", 7000)), 0
print("listening")
while True:
    client, _ = server.accept()
    count += 1
    client.sendall(str(count).encode())
    client.close()
`

const askCounter = `python3 -c 'import socket; print(socket.create_connection(("127.0.0.1", 7000)).recv(9).decode())'`

func (u *user) visit(name string) string {
	u.t.Helper()
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", u.stats(name).Ports[0].Host))
	if errors.Is(err, syscall.ECONNRESET) {
		return "" // turned away before the dial had returned
	}
	testkit.Check(u.t, err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience))
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func TestBackgroundServerOutlivesItsCommand(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	// It goes on printing to the pipe of a command that has ended.
	u.must("exec", "box", "-e", "PROGRAM="+strings.Replace(counter, "count += 1", "count += 1; print(count, flush=True)", 1), "sh", "-c", `python3 -c "$PROGRAM" &`)
	testkit.Eventually(t, "it listens", func() bool { return u.call("exec", "box", "sh", "-c", askCounter).status == 0 })
	equal(t, u.in("box", askCounter), "2")

	term := u.openTerminal()
	term.enter(`hutch exec box sh -c 'sleep 600 &'; hutch exec box sh -c 'tty; sleep 601 &'; echo back$?`)
	contains(t, term.see("back0"), "/dev/pts/")
	left := u.ps("box")
	equal(t, len(left), 3)
	u.must("kill", "box", fmt.Sprint(left[0].ID))
	equal(t, u.call("exec", "box", "sh", "-c", askCounter).status, 1)
}

func TestTenSleepsKeepAProcessItsSocketAndEveryFile(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-p", "0:7000")
	id := u.must("exec", "box", "-d", "python3", "-c", counter)
	u.awaitLog("box", id, "listening")
	const hashes = "cksum f* ~/f*"
	for round := 1; round <= 10; round++ {
		before := u.in("box", fmt.Sprintf("head -c 100000 /dev/urandom > f%d; cp f%[1]d ~; %s", round, hashes))
		u.must("sleep", "box")
		u.must("logs", "box")
		equal(t, u.states(), "box:asleep")
		if round%2 == 0 {
			equal(t, u.visit("box"), fmt.Sprint(round))
		} else {
			equal(t, u.in("box", askCounter), fmt.Sprint(round))
		}
		equal(t, u.states()+"\n"+u.in("box", hashes), "box:running\n"+before)
	}
	equal(t, u.ps("box")[0].State+" "+u.must("logs", "box", id), "running listening")
	u.must("kill", "box", id)
	equal(t, u.ps("box")[0].State+u.visit("box"), "exited")
}

func TestSleepFreezes(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "-C", ".")
	// With job control, as in a user's shell, which must not see its job suspended.
	id := u.must("exec", "box", "-d", "bash", "-mc", `python3 -c '
import time
while True: open("beats", "a").write("."); time.sleep(0.005)'; echo suspended`)
	beats := func() int { data, _ := os.ReadFile(u.abs("beats")); return len(data) }
	testkit.Eventually(t, "it beats", func() bool { return beats() > 0 })
	u.must("sleep", "box")
	frozen := beats()
	time.Sleep(300 * time.Millisecond)
	equal(t, beats(), frozen)
	u.must("cp", "box:beats", "copied")
	testkit.Eventually(t, "it beats again", func() bool { return beats() > frozen })
	equal(t, u.must("logs", "box", id), "")
}

func TestSleepThatIsUndoneComesBack(t *testing.T) {
	t.Parallel()
	const beater = "import socket, time\nserver = socket.create_server(('', 7000))\nwhile True: print(end='.', flush=True); time.sleep(0.005)"
	for _, kind := range []string{"command", "service"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			u, marker := newOwner(t), fmt.Sprint("beating-", kind, os.Getpid(), "-")
			if kind == "service" {
				u.must("create", "box", fmt.Sprintf(`--service=beater={"command": ["python3", "-c", %q, %q], "port": 7000}`, beater, marker))
			} else {
				u.must("create", "box")
				u.must("sleep", "box") // an empty sleep needs no watching, which must not carry over to the next
				time.Sleep(200 * time.Millisecond)
				u.must("exec", "box", "-d", "python3", "-c", beater, marker)
			}
			u.awaitLog("box", "1", ".")
			var pid int
			_, err := fmt.Sscanf(u.outside(fmt.Sprintf("grep -als '[b]%s' /proc/[0-9]*/cmdline || true", marker[1:])), "/proc/%d", &pid)
			testkit.Check(t, err)
			u.must("sleep", "box")
			time.Sleep(200 * time.Millisecond) // for the keeper's first look

			beats := func() int { return len(u.must("logs", "box", "1")) }
			frozen, bySignal := beats(), u.stats("box").Limits.EnforcedBy == "watcher"
			testkit.Eventually(t, "it beats again", func() bool {
				testkit.Check(t, syscall.Kill(pid, syscall.SIGCONT)) // as a timer of its own could
				return !bySignal || beats() > frozen
			})
			testkit.Eventually(t, "it is still", func() bool {
				before := beats()
				time.Sleep(500 * time.Millisecond)
				return beats() == before
			})
		})
	}
}

func TestOnlyAnIdleSandboxSleepsAndStops(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	u.write("~/.config/hutch/config.toml", "[admission]\nawake = 9\n")
	held := testkit.ServeHTTP(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	// The idle one is the last, so when it sleeps the others have had their time too.
	for _, name := range []string{"command", "connected", "script", "spinning", "visited", "idle"} {
		u.must("create", name, "--idle", "3s", "--route", "held.test:80="+held, "-p", "0:7000")
		switch name {
		case "command":
			waiting := u.command(u.hutch, "exec", name, "sleep", "600")
			testkit.Check(t, waiting.Start())
			defer func() { _ = waiting.Process.Kill(); _ = waiting.Wait() }()
		case "connected":
			u.must("exec", name, "-d", "python3", "-c", `import urllib.request as r; r.urlopen("http://held.test/")`)
		case "idle":
			u.in(name, "echo kept > file")
			u.must("exec", name, "-d", "python3", "-c", counter)
		case "script":
			u.must("exec", name, "-d", "sh", "-c", "while sleep 0.4; do :; done")
		case "spinning":
			u.must("exec", name, "-d", "python3", "-c", "import time\nwhile True: sum(range(500000)); time.sleep(0.05)")
		case "visited":
			u.awaitLog(name, u.must("exec", name, "-d", "python3", "-c", strings.Replace(counter, "client.close()", "", 1)), "listening")
			conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", u.stats(name).Ports[0].Host))
			testkit.Check(t, err)
			defer conn.Close()
		}
	}
	const states = "command:running connected:running idle:%s script:running spinning:running visited:running"
	u.awaitStates(fmt.Sprintf(states, "asleep"))
	u.must("set", "idle", "--stop-after", "2s") // only now, or a slow look would miss its sleep
	u.awaitStates(fmt.Sprintf(states, "stopped"))
	contains(t, u.stats("idle").Reason, "slept for 2s")
	equal(t, u.call("exec", "idle", "cat", "file").stdout, "kept\n")
	u.must("stop", "--all")
}

func TestFilesEnvironmentAndRestartsOutliveAStop(t *testing.T) {
	u := newOwner(t)
	u.write("skills/a", "skill")
	u.write("vars", "FROM_FILE=f\n")
	u.outside("PASSED=p TZ=Asia/Tokyo hutch create box -e PASSED --env-file vars --ro skills:/skills; rm vars")
	u.in("box", "echo w > w; echo h > ~/h")
	crashing := u.must("exec", "box", "-d", "--restart", "sh", "-c", "echo x >> starts; test $(wc -l < starts) -gt 2 && exec sleep 600")
	finishing := u.must("exec", "box", "-d", "--restart", "echo", "once")
	killed := u.must("exec", "box", "-d", "--restart", "sleep", "601")
	u.must("exec", "box", "-d", "sleep", "602")
	u.must("kill", "box", killed)
	testkit.Eventually(t, "it has crashed twice", func() bool { return u.in("box", "wc -l < starts") == "3" })

	u.project = u.home
	for i, end := range []func(){
		func() { u.must("stop", "box") },
		func() { testkit.Check(t, syscall.Kill(u.stats("box").KeeperPID, syscall.SIGKILL)) },
	} {
		u.must("sleep", "box")
		end()
		u.awaitStates("box:stopped")
		contains(t, u.stats("box").Reason, []string{"hutch stop", "keeper was killed"}[i])
		equal(t, u.must("logs", "box", finishing), "once")
		equal(t, u.in("box", "cat w ~/h /skills/a; echo $PASSED $FROM_FILE $TZ"), "w\nh\nskillp f Asia/Tokyo")
		testkit.Eventually(t, "it is back", func() bool { return u.in("box", "wc -l < starts") == fmt.Sprint(4+i) })
		for _, p := range u.ps("box") {
			equal(t, p.State == "running", fmt.Sprint(p.ID) == crashing)
		}
	}
}

func TestExecPassesStreamsStatusAndSignals(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	u.must("create", "box")
	equal(t, u.outside("echo in | hutch exec box --cwd /tmp -e A=b -- sh -c 'cat; echo $A $PWD; exit 7' || echo $?"), "in\nb /tmp\n7")
	equal(t, u.outside("hutch exec box yes | head -1"), "y")
	for status, args := range map[int][]string{127: {"nothing"}, 125: {"--cwd", "/nowhere", "true"}, 0: {"--user", fmt.Sprint(os.Geteuid()), "true"}} {
		equal(t, u.call(append([]string{"exec", "box"}, args...)...).status, status)
	}
	contains(t, u.call("exec", "box", "--user", "other", "true").stderr, "one account")
	equal(t, u.call("exec", "box", "-d", "nothing").status, 127)

	u.must("exec", "box", "-d", "sleep", "900")
	r := u.call("exec", "box", "--timeout", "500ms", "sh", "-c", `setsid sh -c 'trap "" TERM; sleep 600 &'; (sleep 601 &); sleep 602`)
	equal(t, r.status, 124)
	equal(t, len(u.ps("box")), 1)

	equal(t, u.call("exec", "box", "--timeout", "1us", "sh", "-c", "sleep 5; touch late").status, 124)
	equal(t, u.call("exec", "box", "ls", "late").status, 2)
	contains(t, u.outside("hutch exec box --timeout 4s sleep 600 & until hutch ps box | grep -q 'sleep 600' || ! kill -0 $!; do :; done; hutch sleep box; wait $! || echo $?"), "124")

	client := u.command(u.hutch, "exec", "box", "sleep", "603")
	testkit.Check(t, client.Start())
	testkit.Eventually(t, "it runs", func() bool { return len(u.ps("box")) == 2 })
	testkit.Check(t, client.Process.Kill())
	_ = client.Wait()
	testkit.Eventually(t, "it ends with its client", func() bool { return len(u.ps("box")) == 1 })
}

func TestNamesThatDifferShareNothing(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	api := serveKeyEcho(t)
	names := []string{"slack:C1/a", "slack:c1/a", "slack_C1_a", "../é 1"}
	for i, name := range names {
		contains(t, u.call("create", name, "--secret", "TOKEN@api.test").stderr, "not in the vault")
		set := u.command(u.hutch, "secret", "set", "TOKEN", "--host", "api.test", "--scope", "sandbox:"+name)
		set.Stdin = strings.NewReader(fmt.Sprintln("real-value-", i))
		u.succeeded("secret set", u.finish(set))
		u.must(append([]string{"create", name, "--secret", "TOKEN"}, api.flags...)...)
		equal(t, u.in(name, "find . ~ /tmp -name mine; touch mine ~/mine /tmp/mine; echo $TOKEN | grep real || true"), "")
	}
	for i, name := range names {
		u.in(name, `curl -sf -H "Authorization: Bearer $TOKEN" https://api.test/`)
		equal(t, <-api.seen, fmt.Sprint("Bearer real-value- ", i))
	}
	u.must("cp", names[0]+":mine", "out")
	lacks(t, u.outside("hutch secret ls; grep -rl real-value ~/.local || true"), "real-value", ".local")
	u.must("rm", names[0])
	equal(t, len(decode[[]hutch.Secret](u, "secret", "ls")), 3)
}

// keyEcho is https://api.test, which reports each request's Authorization.
type keyEcho struct {
	flags []string
	seen  chan string
}

func serveKeyEcho(t *testing.T) keyEcho {
	api := keyEcho{seen: make(chan string, 8)}
	api.flags = testkit.ServeTLS(t, func(_ http.ResponseWriter, r *http.Request) { api.seen <- r.Header.Get("Authorization") }).Flags("api.test")
	return api
}

func TestSetChangesHostsSecretsAndPortsLive(t *testing.T) {
	u := newOwner(t)
	u.needs("curl", "curl")
	api := serveKeyEcho(t)
	u.must(append([]string{"create", "box", "--deny", "api.test"}, api.flags...)...)
	id := u.must("exec", "box", "-d", "python3", "-c", counter)
	const fetch = `curl -sf -H "Authorization: Bearer $TOKEN" https://api.test/`
	contains(t, u.call("exec", "box", "sh", "-c", fetch).stderr, "refused api.test:443")

	u.outside("echo real-value | hutch secret set TOKEN --host api.test; hutch set box --reset deny -p 0:7000 -e NEW=1")
	equal(t, u.call("exec", "box", "--secret", "TOKEN", "sh", "-c", fetch+"; echo $TOKEN > kept"), result{})
	equal(t, <-api.seen, "Bearer real-value")
	u.in("box", "test $NEW; TOKEN=$(cat kept); "+fetch)
	lacks(t, <-api.seen, "real-value")

	// A connection that was opened while the secret was lent does not keep it.
	u.must("exec", "box", "--secret", "TOKEN", "sh", "-ec", `python3 -c '
import http.client, os, time
c = http.client.HTTPSConnection("api.test")
for step in "first", "second":
    while step == "second" and not os.path.exists("go"): time.sleep(0.02)
    try:
        c.request("GET", "/", headers={"Authorization": os.environ["TOKEN"]})
        answer = c.getresponse(); answer.read(); open(step, "w").write(str(answer.status))
    except OSError: open(step, "w").write("cut")' & until test -s first; do sleep 0.02; done`)
	equal(t, <-api.seen+" "+u.in("box", "touch go; until test -s second; do sleep 0.02; done; cat second"), "real-value cut")

	u.outside("hutch set box --secret TOKEN; echo a-new-value-of-quite-another-length | hutch secret set TOKEN")
	u.in("box", "TOKEN=$(cat kept); "+fetch)
	equal(t, <-api.seen, "Bearer a-new-value-of-quite-another-length")
	u.awaitLog("box", id, "listening")
	equal(t, u.visit("box"), "1")

	taken := fmt.Sprint(u.stats("box").Ports[0].Host)
	contains(t, u.call("create", "other", "-p", taken).stderr, "address already in use")
	contains(t, u.call("set", "box", "--ro", "missing").stderr, "missing")
	equal(t, u.visit("box")+u.states(), "2box:running")
	u.outside("hutch set box --reset publish; hutch set box -p " + taken + ":1; hutch set box --reset publish -p " + taken + ":7000")
	equal(t, u.visit("box"), "3")
	contains(t, u.call("set", "box", "--ro", ".:/shared").stderr, "new start")
	u.in("box", "test -d /shared; test -e kept")
}

func TestWorkspaceSwitchesAndForksWithoutLosingWork(t *testing.T) {
	u := newOwner(t)
	u.write(".gitignore", "deps\n*.db\n")
	u.outside("mkdir deps; cd deps; seq 600 | while read n; do echo $n > $n; done")
	u.gitInit()
	u.must("create", "box", "-C", ".")
	u.in("box", commit("live"))
	equal(t, u.outside(subjects+" -1; "+commit("mine")+"hutch exec box "+subjects+" -1"), "live\nmine")

	u.must("set", "box", "--workspace", "copy")
	u.in("box", commit("copied")+"touch loose; echo rows > app.db; echo changed > deps/1; rm deps/2")
	equal(t, fmt.Sprint(u.diff("box").Files), "[{copied  added 1 0 false} {loose  added 0 0 false}]")
	contains(t, u.call("rm", "box").stderr, "unmerged", "--force")
	contains(t, u.call("merge", "box").stderr, "hutch stop box")
	u.must("fork", "box", "twin")
	u.awaitStates("box:running twin:stopped")
	u.must("stop", "box")
	contains(t, u.call("rm", "box").stderr, "unmerged")
	u.must("prune")
	for _, name := range []string{"box", "twin"} {
		equal(t, u.in(name, "test ! -e deps/2; cat deps/1; git status --short; "+commit(name)+subjects+" -3"), "changed\n?? loose\n"+name+"\ncopied\nmine")
	}

	u.write("loose", "in the way")
	contains(t, u.call("set", "box", "--workspace", "live").stderr, "path-exists")
	equal(t, u.stats("box").Workspace+u.in("box", "cat box"), "copybox")
	contains(t, u.outside("rm loose; hutch set box --workspace live 2>&1; cat app.db"), "for seven days: deps\nrows")
	contains(t, u.call("undo", "box").stderr, "hutch stop box")
	u.in("box", commit("again"))
	equal(t, u.outside(subjects+"; git status --short; cat deps/1"), "again\nbox\ncopied\nmine\nlive\nfirst\n?? loose\n1")
	equal(t, u.outside("hutch rm --force twin box; hutch ls; "+allRefs+"; "+cleanFsck), "refs/heads/main")
	contains(t, u.outside("hutch undo twin; hutch diff twin"), "+twin")
}

func TestCopyInAndOut(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box")
	u.outside(`mkdir -p tree/sub; head -c 3000000 /dev/urandom > 'tree/sub/a b'; echo x > "tree/$(printf 'latin\351')"; chmod +x tree/latin*; ln -s sub tree/link`)
	u.outside("hutch cp tree box:; hutch cp tree/. box:~/named; hutch cp box:tree back")
	want := u.outside("cd tree; " + files)
	equal(t, u.in("box", "cd ~/named; "+files), want)
	equal(t, u.outside("cd back; "+files), want)
	contains(t, u.call("cp", "box:tree", "large", "--copy-limit", "1m").stderr, "too-large")
	contains(t, u.call("cp", "box:missing", ".").stderr, "/workspace/missing: no such file")
	contains(t, u.call("cp", "tree", "box:/usr").stderr, "read-only")

	// A link that came out earlier is not written through.
	u.write("~/precious/file", "mine")
	u.in("box", "mkdir -p out/.git/hooks; touch out/.git/hooks/x out/fine; ln -s "+u.abs("~/precious")+" out/dir")
	contains(t, u.call("cp", "box:out", ".").stderr, "left out", "out/.git")
	u.in("box", "rm out/dir; mkdir out/dir; echo theirs > out/dir/file")
	equal(t, u.call("cp", "box:out", ".").status, 1)
	equal(t, u.outside("ls -A out; cat ~/precious/file"), "dir\nfine\nmine")
}

func TestBadLifeInputTouchesNothing(t *testing.T) {
	u := newOwner(t)
	u.outside("hutch create review; hutch create broken; hutch create review --if-missing; hutch exec broken touch precious; hutch stop broken")
	for command, want := range map[string]string{
		"create review": "exists", "exec rewiev true": "did you mean review?", "rm reviews": "did you mean review?", "logs review 9": "no process 9",
		"create new --memory lots": "not a size", "create new --pids -1": "too little", "create new --cpus NaN": "cores", "create new -p web": "no port",
		"create new --idle soon": "with a unit", "create new --allow a..b": "--allow", "create new --backend host": "backend",
		"set review --disk 0": "--disk", "set review --reset colour": "no flag", "set review -C .": "keeps the project",
		"run --name review true": "lasting", "fork review broken": "exists", "exec review --restart true": "-d", "stop": "--all",
		"explain rewiev": "did you mean", "events rewiev": "did you mean", "kill review": "usage: hutch kill NAME ID", "start review": "hutch wake",
	} {
		r := u.call(strings.Fields(command)...)
		contains(t, r.stderr, want, "\nhint: ")
		equal(t, r.status != 0, true)
	}
	equal(t, u.states(), "broken:stopped review:running")

	record := u.outside(`grep -l '"name":"broken"' ~/.local/state/hutch/sandboxes/*/sandbox.json`)
	for text, want := range map[string]string{`{"version": 1, "na`: "damaged", `{"version": 1}`: "damaged", `{"version": 2}`: "newer hutch"} {
		testkit.Write(t, record, text)
		for _, command := range []string{"exec broken true", "rm broken", "create broken --if-missing"} {
			contains(t, u.call(strings.Fields(command)...).stderr, want)
		}
		contains(t, u.outside("find ~/.local -exec touch -hcd '9 days ago' {} +; hutch prune; hutch ls; hutch doctor || true"), "broken", "warning  residue")
		equal(t, testkit.Read(t, record), text)
	}
	u.outside("test -e " + filepath.Dir(record) + "/files/workspace/precious; hutch rm --force broken; hutch create broken; hutch exec review true")
}

func TestFullDiskIsAClearErrorAndLosesNothing(t *testing.T) {
	u := newOwner(t)
	u.needs("util-linux", "unshare", "mount")
	// As root of a namespace of its own, so that it can mount a small disk.
	u.write("script", `mkdir small; mount -t tmpfs -o size=4m none small; export HUTCH_HOME=$PWD/small
		trap 'hutch stop --all' EXIT
		hutch create old; hutch exec old sh -c 'echo kept > file'
		cat /dev/zero > small/filler 2>/dev/null || true
		hutch create new 2>&1 || echo refused
		hutch set old --pids 99 2>&1 || echo refused
		hutch exec old cat file
		rm small/filler; hutch stop old; hutch create new; hutch exec old cat file`)
	out := u.outside("unshare " + map[bool]string{true: "-m", false: "-Urm"}[os.Geteuid() == 0] + " sh -e script")
	contains(t, out, "no space left", "hint: free some space")
	equal(t, strings.Count(out, "refused"), 2)
	equal(t, strings.Count(out, "kept"), 2)
}

func TestNameWorksAfterAKillAtEachStep(t *testing.T) {
	crashing := testkit.Build(t, "cmd/hutch", false, "crashtest")
	for _, command := range [][]string{{"create", "box", "--copy"}, {"rm", "--force", "box"}, {"fork", "old", "box"}} {
		u := newOwner(t)
		u.gitInit()
		u.outside("hutch create old; hutch exec old touch file")
		for step := 1; ; step++ {
			if command[0] == "rm" {
				u.outside("hutch create box --copy; hutch exec box touch file")
			}
			// A keeper inherits the variable, and dies at its own step of that number.
			killed := u.command(crashing, command...)
			killed.Env = append(killed.Env, fmt.Sprint("HUTCH_CRASH_AT=", step))
			r := u.finish(killed)
			u.call("stop", "box")
			u.outside("hutch create box --if-missing --copy; hutch exec box true; hutch rm --force box; hutch prune; hutch exec old cat file")
			if equal(t, u.states(), "old:running"); t.Failed() {
				t.Fatalf("%v, killed at step %d: %+v", command, step, r)
			}
			if r.status == 0 {
				equal(t, step > 2, true)
				break
			}
		}
	}
}

func TestAdmission(t *testing.T) {
	u := newOwner(t)
	u.write("~/.config/hutch/config.toml", "[admission]\nawake = 2\n")
	u.outside("hutch create a; hutch create b; hutch exec a true; hutch create c; hutch run true")
	equal(t, u.states(), "a:running b:asleep c:running")

	u.write("~/.config/hutch/config.toml", "[admission]\nawake = 2\nbuilding = 1\nwait = '300ms'\n")
	builder, err := os.Open(u.abs("~/.local/state/hutch/slots/building/0"))
	testkit.Check(t, cmp.Or(err, syscall.Flock(int(builder.Fd()), syscall.LOCK_EX)))
	contains(t, u.call("create", "d").stderr, "admission.building")
	builder.Close()

	var busy []*exec.Cmd
	for _, name := range []string{"a", "c"} {
		busy = append(busy, u.command(u.hutch, "exec", name, "sleep", "600"))
		testkit.Check(t, busy[len(busy)-1].Start())
		testkit.Eventually(t, "it is busy", func() bool { return len(u.ps(name)) == 1 })
	}
	for _, command := range [][]string{{"exec", "b", "true"}, {"create", "d"}} {
		contains(t, u.call(command...).stderr, "queued for up to", "busy: ", "admission.awake")
	}
	equal(t, u.states(), "a:running b:asleep c:running")

	u.write("~/.config/hutch/config.toml", "[admission]\nawake = 2\n")
	queued := u.command(u.hutch, "exec", "b", "true")
	testkit.Check(t, queued.Start())
	testkit.Eventually(t, "ls shows the queue", func() bool { return strings.Contains(u.must("ls"), "queued") })
	testkit.Check(t, busy[0].Process.Signal(syscall.SIGTERM))
	testkit.Check(t, queued.Wait())
	equal(t, u.states(), "a:asleep b:running c:running")
	u.must("stop", "c")
	for _, command := range busy {
		_ = command.Wait()
	}
}

func TestMemoryPressureShedsLoad(t *testing.T) {
	t.Parallel()
	u := newOwner(t)
	const config = "~/.config/hutch/config.toml"
	u.outside("hutch create asleep; hutch create awake; hutch sleep asleep")
	u.write(config, "[admission]\nwait = '100ms'\n[pressure]\nwarning = 0\ncritical = 0\nemergency = 100\n")
	contains(t, u.call("create", "new").stderr, "memory is at the level critical")
	u.awaitStates("asleep:stopped awake:running")
	contains(t, u.stats("asleep").Reason, "memory")
	u.write(config, "[pressure]\nwarning = 0\ncritical = 0\nemergency = 0\n")
	u.awaitStates("asleep:stopped awake:stopped")
	u.write(config, "")
	u.must("create", "new")
}
