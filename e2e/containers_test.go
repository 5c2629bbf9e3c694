//go:build linux

package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/testkit"
)

const inContainer = "--backend=image:small"

// withEngine returns a user who has an engine and the image named small. They must leave no container behind.
func withEngine(t *testing.T) (*user, testkit.Engine) {
	engine, u := testkit.RequireEngine(t), newOwner(t)
	u.setenv(engine.Env...)
	testkit.Check(t, os.Symlink(engine.Program, filepath.Join(u.root, "bin", engine.Name)))
	u.importBusybox()
	t.Cleanup(func() {
		clean := exec.Command("/bin/sh", "-c", `for name in $(hutch ls --json | grep -o '"name": *"[^"]*' | sed 's/.*"//'); do hutch rm --force "$name"; done; hutch image rm small`)
		clean.Env = append(u.env, "PATH="+strings.Join(u.path, ":"))
		if out, err := clean.CombinedOutput(); err != nil {
			t.Errorf("clean up: %v\n%s", err, out)
		}
	})
	return u, engine
}

// unique keeps the tests that share an engine apart.
func unique() string { return "box-" + strings.ToLower(rand.Text()[:8]) }

func containersOf(engine testkit.Engine, sandbox string) string {
	return engine.Do("ps", "--all", "--quiet", "--filter=label=hutch.sandbox="+sandbox)
}

func TestAContainerHasNoMoreThanItNeeds(t *testing.T) {
	u, engine := withEngine(t)
	box := unique()
	u.outside("printf made-up-certificate | hutch secret set CERT --file '~/.config/cert'")
	u.must("create", box, "-C", ".", inContainer, "--reveal=CERT")
	equal(t, engine.Do("inspect", "--format={{.HostConfig.NetworkMode}} {{.HostConfig.Privileged}} {{.HostConfig.LogConfig.Type}}", containersOf(engine, box)), "none false none")
	equal(t, u.must("exec", box, "--user=root", "sh", "-c", "grep -h CapBnd /proc/self/status /proc/1/status; ls /sys/class/net; find /run /var -type s"),
		"CapBnd:\t00000000000000cb\nCapBnd:\t00000000000000cb\nlo")
	equal(t, u.in(box, "wc -c < ~/.config/cert"), "19")
	equal(t, u.outside("grep -rl made-up-certificate ~/.local/state || true"), "")

	// Whoever makes a file, it is the user's, and never root's to run.
	u.in(box, "touch mine")
	u.write("copied", "x")
	u.must("cp", "copied", box+":again")
	u.must("exec", box, "--user=root", "sh", "-ec", "mkdir folder; cp /bin/busybox folder/roots; chmod 4755 folder/roots; touch ~/too; "+
		"mkdir -m 777 open; su app -c 'cp /bin/busybox open/apps; chmod 6755 open/apps'; chown 500 folder")
	owner := fmt.Sprintln(os.Getuid(), os.Getgid())
	equal(t, u.outside("stat -c %a folder/roots open/apps"), "755\n755")
	if os.Getuid() != 0 { // to whom every account's files are as good as their own
		equal(t, u.outside("stat -c '%u %g' mine again folder folder/roots open/apps ~/.local/state/hutch/sandboxes/*/files/home/too")+"\n", strings.Repeat(owner, 6))
	}
	equal(t, u.must("exec", box, "--user=app", "sh", "-c", "echo $(id -u) $USER > /dev/stdout"), "1234 app")

	// Even if the container is killed before root's command ends.
	u.must("exec", box, "--user=root", "-d", "sh", "-c", "mkdir -p ~/deep/er late; sleep 60")
	testkit.Eventually(t, "it is made", func() bool { return u.in(box, "ls -d late || true") == "late" })
	engine.Do("kill", containersOf(engine, box))
	u.must("rm", box)
	equal(t, u.outside("stat -c '%u %g' late")+containersOf(engine, box)+"\n", owner)
}

func TestAnImagesVolumeIsPartOfTheRoot(t *testing.T) {
	u, engine := withEngine(t)
	box, own := unique(), "images.test/"+unique()
	engine.Do("import", "--change=VOLUME /data", u.abs("~/root.tar"), own)
	defer engine.Do("rmi", own)
	u.must("create", box, "-C", ".", "--backend=image:"+own)
	u.must("exec", box, "--user=root", "sh", "-c", "mkdir -p /data; echo kept > /data/db")
	// Nor is it lost when a new container fails to start.
	u.must("stop", box)
	u.must("set", box, "--runtime=no-such-runtime")
	u.rejects("wake", box)
	u.must("set", box, "--reset=runtime")
	equal(t, u.in(box, "cat /data/db"), "kept")
	u.must("rm", box)
}

func TestAContainerLivesAsASandboxDoes(t *testing.T) {
	u, _ := withEngine(t)
	box := unique()
	u.write("~/.config/hutch/config.toml", "[boost]\nmemory = '400m'\npids = 60\ndisk = '100m'\n")
	u.must("create", box, "-C", ".", inContainer, "--memory=64m", "--pids=60", "--disk=100m")
	const hog = "head -c 150000000 /dev/zero | tail | wc -c"
	contains(t, u.call("exec", box, "sh", "-c", hog).stderr, "memory limit of 64 MiB")
	u.must("boost", box)
	equal(t, u.in(box, hog), "150000000")
	contains(t, u.call("exec", box, "sh", "-c", "for i in $(seq 200); do sleep 2 & done").stderr, "pids limit")
	testkit.Eventually(t, "there is room again", func() bool { return len(u.ps(box)) == 0 })
	contains(t, u.call("exec", box, "--user=root", "sh", "-c", "head -c 300000000 /dev/zero > /big; sleep 90").stderr, "disk limit")
	u.must("exec", box, "--user=root", "rm", "/big")

	id := u.must("exec", box, "-d", "sh", "-c", "while :; do echo >> beats; usleep 5000; done")
	beats := func() int { data, _ := os.ReadFile(u.abs("beats")); return len(data) }
	testkit.Eventually(t, "it beats", func() bool { return beats() > 0 })
	u.must("sleep", box)
	frozen := beats()
	time.Sleep(200 * time.Millisecond)
	equal(t, fmt.Sprint(beats(), u.ps(box)[0].State), fmt.Sprint(frozen, "running"))
	u.must("wake", box)
	testkit.Eventually(t, "it beats again", func() bool { return beats() > frozen })
	u.must("kill", box, id)
	u.must("set", box, "--idle=1s", "--stop-after=1s")
	testkit.Eventually(t, "it stops by itself", func() bool { return u.states() == box+":stopped" })
}

func TestAContainerIsKeptOrMadeAgain(t *testing.T) {
	u, engine := withEngine(t)
	box := unique()
	u.must("create", box, inContainer)
	u.must("exec", box, "--user=root", "sh", "-c", "echo home > ~/a; echo work > b; echo root > /c")
	const look = "cat ~/a b; cat /c 2>/dev/null || true"
	u.must("stop", box)
	u.must("set", box, "--memory=300m")
	equal(t, u.in(box, look+"; cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null || true"), fmt.Sprint("home\nwork\nroot\n", 300<<20))

	old := containersOf(engine, box)
	u.must("set", box, "--ro", u.write("~/data", "shared\n"))
	equal(t, u.in(box, look+"; cat ~/data"), "home\nwork\nroot\nshared")
	if now := containersOf(engine, box); now == old || len(strings.Fields(now)) != 1 {
		t.Errorf("it had the container %s, and now has %q", old, now)
	}
	key := engine.Do("inspect", `--format={{index .Config.Labels "hutch.key"}}`, containersOf(engine, box))
	contains(t, engine.Do("images"), key)

	engine.Do("kill", containersOf(engine, box))
	testkit.Eventually(t, "its keeper notices", func() bool { return u.states() == box+":stopped" })
	engine.Do("rm", "--force", containersOf(engine, box))
	r := u.call("exec", box, "sh", "-c", look)
	equal(t, r.stdout, "home\nwork\nroot\n")
	contains(t, r.stderr, "has vanished")

	u.must("rm", box)
	lacks(t, engine.Do("images"), key)
}

func TestTheNextCommandRemovesAKilledClientsContainer(t *testing.T) {
	u, engine := withEngine(t)
	doomed, spared := unique(), unique()
	live, killed := u.start(inContainer, "--name="+spared), u.start(inContainer, "--name="+doomed)
	// A guest that runs would end by itself.
	engine.Do("pause", containersOf(engine, doomed))
	testkit.Check(t, killed.hutch.Process.Kill())
	killed.end()
	equal(t, containersOf(engine, doomed) != "", true)
	u.must("ls")
	equal(t, containersOf(engine, doomed), "")
	equal(t, live.ask("echo still here"), "still here")
	equal(t, fmt.Sprint(live.end(), containersOf(engine, spared)), "0")
}

func TestAContainerProtectsTheProject(t *testing.T) {
	u, _ := withEngine(t)
	u.needs("git", "git")
	u.project = u.abs(`~/odd, "name"`)
	u.write(".env", "KEY=first")
	u.outside("git init -q; git commit -q --allow-empty -m first")
	s := u.start(inContainer)
	equal(t, s.ask("cat .env; echo planted > .git/planted; cat .git/planted"), "planted")
	u.outside("echo KEY=second > new; mv new .env")
	testkit.Eventually(t, "it is masked again", func() bool { return s.ask("grep -c '/.env ' /proc/self/mountinfo") == "1" })
	equal(t, s.ask("cat .env; echo end"), "end")
	equal(t, fmt.Sprint(s.end(), u.outside("cat .env; test ! -e .git/planted")), "0KEY=second")

	u.inside("echo draft > notes", inContainer, "--copy", "--name=draft")
	equal(t, u.outside("test ! -e notes; hutch merge draft; cat notes"), "draft")
	u.checkOwnPathAndPackages(inContainer)
}

// wrapEngine puts a script before the engine's program, which is $real to it.
func (u *user) wrapEngine(engine testkit.Engine, script string) (undo func()) {
	wrapper := u.write("~/wrapper/"+engine.Name, "#!/bin/bash\nreal="+engine.Program+"\n"+script+"\nexec $real \"$@\"\n")
	u.path = append([]string{filepath.Dir(wrapper)}, u.path...)
	return func() { u.write("~/wrapper/"+engine.Name, "#!/bin/sh\nexec "+engine.Program+" \"$@\"\n") }
}

func TestAFolderThatTheEngineCannotSeeIsNamed(t *testing.T) {
	u, engine := withEngine(t)
	box := unique()
	// An engine in a virtual machine has nothing at that path, or something else.
	for _, instead := range []string{"/nowhere" + u.project, u.root + "/bin"} {
		undo := u.wrapEngine(engine, fmt.Sprintf(`set -- "${@/source=%s,/source=%s,}"`, strings.ReplaceAll(u.project, "/", `\/`), instead))
		contains(t, u.rejects("run", inContainer, "--name="+box, "true"), "the engine cannot see "+u.project+"\n", "File sharing")
		undo()
	}
	equal(t, containersOf(engine, box), "")
	u.inside("true", inContainer)
}

func TestAnEngineThatDiesLeavesNoContainer(t *testing.T) {
	u, engine := withEngine(t)
	box, dead := unique(), u.root+"/dead"
	// Once it is dead, its client ends, and every later one finds no socket.
	u.wrapEngine(engine, `if [ -e `+dead+` ]; then export DOCKER_HOST=unix://`+dead+`.sock; [ "${real##*/}" = docker ] || exec /usr/bin/podman --url "$DOCKER_HOST" "$@"; fi
if [[ $* == *" guest" ]]; then exec 3<&0; "$real" "$@" <&3 & echo $! > `+u.root+`/client; wait; exit 1; fi`)
	s := u.start(inContainer, "--name="+box)
	engine.Do("pause", containersOf(engine, box))
	u.outside("touch " + dead + "; kill -KILL $(cat " + u.root + "/client)")
	_ = s.hutch.Wait()
	equal(t, s.hutch.ProcessState.ExitCode(), 125)
	contains(t, s.stderr.String(), "ended unexpectedly", "is not running")
	contains(t, u.rejects("run", inContainer, "true"), "is not running")
	contains(t, u.call("doctor").stdout, "is not running")
	u.outside("rm " + dead + "; hutch prune")
	equal(t, containersOf(engine, box), "")
}

func TestAnImageIsBuiltByTheEngineAndRunsWithoutIt(t *testing.T) {
	u, engine := withEngine(t)
	base := engine.Load()
	u.write("Dockerfile", "FROM "+base+"\nARG WORD\nRUN echo $WORD > /built && rm /bin/vi\nENV MADE=here\n")
	u.must("image", "build", "app", "--build-arg=WORD=hello", "--network=none")
	for _, kind := range []string{"native", "image"} {
		equal(t, u.inside("echo $(cat /built) $MADE; test ! -L /bin/vi", "--backend="+kind+":app"), "hello here")
	}
	u.must("image", "rm", "app")
	u.write("Dockerfile", "FROM "+base+"\nRUN exit 3\n")
	u.rejects("image", "build", "app", "--network=none")
	equal(t, len(decode[[]hutch.Image](u, "image", "ls")), 1)

	// One that only the engine has.
	equal(t, u.inside("echo ran", "--backend=native:"+base), "ran")
	contains(t, u.rejects("run", "--backend=image:"+testkit.ServeRegistry(t, false).Host+"/unknown", "true"), "has no such image")
	contains(t, u.must("doctor"), "Runs in ", " on this computer")
}

func TestARuntimeCanBeChosen(t *testing.T) {
	u, engine := withEngine(t)
	contains(t, u.rejects("run", inContainer, "--runtime=no-such-runtime", "true"), "no-such-runtime")
	contains(t, u.rejects("run", "--runtime=runsc", "true"), "has no --runtime")
	if engine.Name != "docker" {
		return
	}
	if !strings.Contains(engine.Do("info", "--format={{.Runtimes}}"), "runsc") {
		testkit.Missing(t, "runsc among Docker's runtimes; .ci/engines adds it")
	}
	u.write(".env", "KEY=first")
	u.write("conf/ci.yml", "mine")
	s := u.start(inContainer, "--runtime=runsc", "--ro=conf/ci.yml", "--route=api.test:8080="+testkit.ServeHTTP(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }))
	lacks(t, s.ask("uname -r"), u.outside("uname -r"))
	equal(t, s.ask("cat .env; wget -qO- http://api.test:8080/"), "reached")
	contains(t, s.ask("wget -qO- http://other.test/"), "403")
	contains(t, s.ask("touch conf/new && mv conf moved"), "busy")
	u.outside("echo KEY=second > new; mv new .env")
	_ = s.hutch.Wait()
	contains(t, s.stderr.String(), ".env could not be protected")
}

func TestTheUsersOwnContainerIsLeftAsItIs(t *testing.T) {
	u, engine := withEngine(t)
	own := engine.Container("--volume="+u.project+":/work", "--env=FROM=its owner")
	on, before := "--backend=container:"+own, engine.Do("diff", own)
	u.write("notes", "shared")
	equal(t, u.inside("echo $PWD $(cat notes) $FROM", on), "/work shared its owner")
	contains(t, u.must("explain", on), "no host is refused")
	for _, flag := range []string{"--net=off", "--allow=api.test", "--memory=1g", "--copy", "--hide=notes", "--service=redis"} {
		contains(t, u.rejects("run", on, flag, "true"), "cannot enforce")
	}

	u.outside("echo made-up-value | hutch secret set TOKEN --scope container-" + own)
	for _, name := range []string{"one", "two"} {
		u.must("create", name, on, "--reveal=TOKEN")
		equal(t, u.in(name, "echo $TOKEN | wc -c"), "14")
	}
	contains(t, u.rejects("run", "--reveal=TOKEN", "true"), "not in the vault")
	contains(t, u.rejects("deny", "one", "api.test"), "cannot enforce")
	u.must("exec", "one", "-d", "sleep", "777")
	equal(t, len(u.ps("one"))+len(u.ps("two")), 1)
	u.must("sleep", "one")
	equal(t, engine.Do("exec", own, "sh", "-c", "ps -o stat,args | grep '[s]leep' | cut -c1"), "S\nT")
	u.must("rm", "one", "two")
	equal(t, engine.Do("exec", own, "sh", "-c", "ps -o args | grep '[s]leep'; ls -a /dev /dev/shm | grep hutch; true"), "/bin/sleep 3600")
	equal(t, len(engine.Do("diff", own)), len(before))

	u.must("create", "one", on)
	engine.Do("stop", own)
	testkit.Eventually(t, "its keeper notices", func() bool { return u.states() == "one:stopped" })
	contains(t, u.rejects("exec", "one", "true"), engine.Name+" start "+own)
	contains(t, u.rejects("run", on, "true"), engine.Name+" start "+own)
	contains(t, u.rejects("run", "--backend=container:no-such", "true"), "has no container")
}
