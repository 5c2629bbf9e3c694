//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

const inMachine = "--backend=qemu:small"

// withQEMU returns a user who has QEMU, a kernel and the image named small. They must leave no machine running.
func withQEMU(t *testing.T) *user {
	var u *user
	t.Cleanup(func() { // after their sandboxes are stopped
		if u != nil {
			testkit.Eventually(t, "no machine runs", func() bool { return len(u.machines()) == 0 })
		}
	})
	programs := testkit.RequireQEMU(t)
	u = newOwner(t)
	for _, program := range programs {
		testkit.Check(t, os.Symlink(program, filepath.Join(u.root, "bin", filepath.Base(program))))
	}
	u.setenv("HUTCH_KERNEL=" + testkit.Kernel(t))
	u.importBusybox()
	return u
}

// holders returns the processes that have a file of this user's open, and whose name begins so.
func (u *user) holders(name string) (pids []int) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		line, _ := os.ReadFile(dir + "/cmdline")
		if program, _, _ := strings.Cut(string(line), "\x00"); !strings.HasPrefix(filepath.Base(program), name) {
			continue
		}
		fds, _ := filepath.Glob(dir + "/fd/*")
		if slices.ContainsFunc(fds, func(fd string) bool { path, _ := os.Readlink(fd); return strings.HasPrefix(path, u.root+"/") }) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

func (u *user) machines() []int { return u.holders("qemu-system") }

func (u *user) killAll(name string) {
	u.t.Helper()
	pids := u.holders(name)
	if len(pids) == 0 {
		u.t.Fatalf("no %s runs", name)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	testkit.Eventually(u.t, "they have gone", func() bool { return len(u.holders(name)) == 0 })
}

// clockIsRight holds the sandbox's time between two readings of the host's.
func (u *user) clockIsRight(read func() string) {
	u.t.Helper()
	before := time.Now().Unix()
	inside, _ := strconv.ParseInt(read(), 10, 64)
	if after := time.Now().Unix(); inside < before-1 || inside > after+1 {
		u.t.Errorf("its clock says %d, between %d and %d", inside, before, after)
	}
}

// tally counts in its own memory, and holds a file of the host's open.
const tally = `mkfifo /tmp/ask /tmp/answer; exec 3>>counted; n=0; echo ready
while read _ </tmp/ask; do n=$((n+1)); echo $n >&3; echo count $n; echo $n >/tmp/answer; done`

const askTally = "echo >/tmp/ask; cat /tmp/answer"

func TestAMachineSleepsOnDisk(t *testing.T) {
	u := withQEMU(t)
	server := testkit.ServeTLS(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Key") == "made-up-key-0123456789")
	})
	u.outside("echo made-up-key-0123456789 | hutch secret set TOKEN --host api.test")
	u.write("probe", testkit.Read(t, testkit.Build(t, "internal/backendtest/probe", false)))
	u.outside("chmod +x probe")
	u.must(append([]string{"create", "box", "-C", ".", inMachine, "--memory=128m", "--secret=TOKEN"}, server.Flags("api.test")...)...)
	id := u.must("exec", "box", "-d", "sh", "-c", tally)
	u.awaitLog("box", id, "ready")
	equal(t, u.in("box", askTally), "1")
	standIn := u.in("box", "echo $TOKEN")

	u.must("sleep", "box")
	equal(t, len(u.machines()), 0)
	equal(t, u.in("box", askTally), "2")

	u.must("set", "box", "--memory=160m")
	u.must("sleep", "box")
	u.killAll("hutch")
	u.awaitStates("box:asleep")
	contains(t, u.rejects("discard", "box"), "hutch stop box")
	time.Sleep(3 * time.Second) // for its clock to fall behind
	u.must("wake", "box")
	u.clockIsRight(func() string { return u.in("box", "date +%s") })
	equal(t, u.in("box", askTally)+" "+u.read("counted"), "3 1\n2\n3\n")
	u.awaitLog("box", id, "count 2\ncount 3")
	equal(t, u.in("box", "./probe get https://api.test/ Key="+standIn), "200 true")

	u.must("exec", "box", "--user=root", "sh", "-c", "echo kept > /file")
	for _, part := range []string{"machine/*", "note.json"} {
		u.must("sleep", "box")
		u.killAll("hutch")
		u.awaitStates("box:asleep")
		u.outside("for f in ~/.local/state/hutch/sandboxes/*/memory/" + part + `; do printf damaged 1<>"$f"; done`)
		contains(t, u.rejects("wake", "box"), "damaged", "not its files")
		equal(t, len(u.machines()), 0)
		equal(t, u.in("box", "cat /file; test ! -e /tmp/ask"), "kept")
	}
	equal(t, u.outside("hutch ps box --json | grep -c running || true"), "0")
}

func TestAMachineLivesAsASandboxDoes(t *testing.T) {
	u := withQEMU(t)
	u.write("~/.config/hutch/config.toml", "[boost]\nmemory = '200m'\npids = 60\ndisk = '60m'\ncpus = 1\n")
	u.outside("printf made-up-certificate | hutch secret set CERT --file '~/.config/cert'")
	u.must("create", "box", "-C", ".", inMachine, "--memory=48m", "--pids=60", "--disk=60m", "--cpus=0.9", "--reveal=CERT")
	equal(t, u.in("box", "wc -c < ~/.config/cert; ls /sys/class/net; nproc"), "19\nlo\n1")
	lacks(t, u.in("box", "cat /proc/sys/kernel/random/boot_id"), u.outside("cat /proc/sys/kernel/random/boot_id"))
	equal(t, u.outside("grep -rl made-up-certificate ~/.local/state || true"), "")

	const hog = "dd if=/dev/zero of=/dev/null bs=80M count=1 2>/dev/null"
	contains(t, u.call("exec", "box", "sh", "-c", hog).stderr, "memory limit of 48 MiB")
	u.must("boost", "box")
	u.in("box", hog)
	contains(t, u.call("exec", "box", "sh", "-c", "for i in $(seq 99); do sleep 60 & done").stderr, "pids limit")
	u.must("stop", "box")
	contains(t, u.call("exec", "box", "--user=root", "sh", "-c", "echo root > /kept; dd if=/dev/zero of=/big bs=1M count=100 conv=fsync; sleep 90").stderr, "disk limit")
	u.must("exec", "box", "--user=root", "sh", "-c", "rm /big; sync")

	u.must("fork", "box", "twin")
	equal(t, u.in("twin", "cat /kept"), "root")
	u.must("rm", "--force", "twin")

	u.must("exec", "box", "--user=root", "sh", "-c", "echo last > /kept")
	u.killAll("qemu-system")
	u.awaitStates("box:stopped")
	equal(t, u.in("box", "cat /kept"), "last")
	u.must("set", "box", "--idle=1s", "--stop-after=1s")
	u.awaitStates("box:stopped")
	u.must("rm", "box")
	u.must("image", "rm", "small")
	u.must("prune")
	equal(t, u.outside("find ~/.local/state/hutch -name '*.img' -o -name memory"), "")
}

func TestAMachineProtectsTheProject(t *testing.T) {
	u := withQEMU(t)
	u.needs("git", "git")
	u.project = u.abs(`~/odd, "name":`)
	u.write(".env", "KEY=first")
	u.outside("git init -q; git commit -q --allow-empty -m first")
	for _, files := range []string{"link", "virtiofs"} {
		u.write("~/.config/hutch/config.toml", fmt.Sprintf("[vm]\nfiles = %q\n", files))
		s := u.start(inMachine, "--memory=128m")
		equal(t, s.ask("grep -q ' virtiofs ' /proc/mounts && echo virtiofs || echo link"), files)
		equal(t, s.ask("cat .env; echo planted > .git/planted; cat .git/planted"), "planted")
		u.outside("echo KEY=second > new; mv new .env; echo " + files + " > note")
		equal(t, s.ask("cat .env note"), files)
		equal(t, fmt.Sprint(s.end(), u.outside("cat .env; test ! -e .git/planted")), "0KEY=second")
	}

	// The host's git, lent to an image that has none.
	u.write("~/.config/hutch/config.toml", "")
	u.must("image", "import", u.abs("~/root.tar"), "default")
	lent := []string{"--memory=128m", "--ro=/usr/bin/git"}
	for path := range strings.FieldsSeq(u.outside("/usr/bin/ldd /usr/bin/git | grep -o '/[^ ]*'")) {
		lent = append(lent, "--ro="+path+":"+path)
	}
	u.inside("echo work > notes; git add notes; git commit -qm second", append(lent, "--isolation=max", "--name=draft")...)
	equal(t, u.outside("test ! -e notes; hutch merge draft; git log -1 --format=%s; cat notes"), "second\nwork")
}

func TestEachCopyOfATemplateIsFresh(t *testing.T) {
	u := withQEMU(t)
	look := func() []string {
		return strings.Fields(u.inside("date +%s; head -c 16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id; test ! -e /made; touch /made", inMachine, "--memory=128m", "--user=root"))
	}
	first, template := look(), u.outside("stat -c %i ~/.local/state/hutch/machines/templates/*/*")
	time.Sleep(2 * time.Second)
	var second []string
	u.clockIsRight(func() string { second = look(); return second[0] })
	equal(t, u.outside("stat -c %i ~/.local/state/hutch/machines/templates/*/*"), template)
	if first[1] == second[1] || first[3] == second[3] {
		t.Errorf("two machines drew the same: %q and %q", first, second)
	}
	u.outside(`for f in ~/.local/state/hutch/machines/templates/*/*; do printf damaged 1<>"$f"; done`)
	contains(t, u.try("echo ran >&2", inMachine, "--memory=128m").stderr, "template could not be loaded", "ran")
}

func TestAMachineThatCannotStartSaysWhy(t *testing.T) {
	u := withQEMU(t)
	settings := func(text string) { u.write("~/.config/hutch/config.toml", "[vm]\ntemplate = false\n"+text) }
	settings("kernel = '/no/such/kernel'")
	contains(t, u.rejects("run", inMachine, "true"), "/no/such/kernel")
	settings("")
	contains(t, u.rejects("run", inMachine, "--memory=9000g", "true"), "memory")
	contains(t, u.rejects("run", "--isolation=max", "--backend=native:small", "true"), "--backend qemu:small")
	contains(t, u.must("doctor"), "QEMU ", "firecracker", "microsandbox", "gondolin", "not yet run for real")

	settings("accelerator = 'hardware'")
	u.needs("bubblewrap", "bwrap")
	contains(t, u.finish(u.command(u.root+"/bin/bwrap", "--bind", "/", "/", "--dev", "/dev", u.hutch, "run", inMachine, "true")).stderr, "hint: ", `"auto"`)

	// A machine that hangs.
	settings("patience = '3s'")
	hang := func() *exec.Cmd {
		command := u.command(u.hutch, "run", inMachine, "--memory=128m", "true")
		command.Stderr = new(strings.Builder)
		testkit.Check(t, command.Start())
		testkit.Eventually(t, "it boots", func() bool { return len(u.machines()) == 1 })
		testkit.Check(t, syscall.Kill(u.machines()[0], syscall.SIGSTOP))
		return command
	}
	late := hang()
	_ = late.Wait()
	contains(t, fmt.Sprint(late.ProcessState.ExitCode(), " ", late.Stderr), "125 ", "within 3s", "patience")
	equal(t, len(u.machines()), 0)
	settings("")
	interrupted := hang()
	testkit.Check(t, interrupted.Process.Signal(os.Interrupt))
	_ = interrupted.Wait()
	equal(t, fmt.Sprint(interrupted.ProcessState.ExitCode(), len(u.machines())), "130 0")

	testkit.Check(t, os.Remove(filepath.Join(u.root, "bin", filepath.Base(testkit.RequireQEMU(t)[0]))))
	contains(t, u.rejects("run", "--isolation=max", "--workspace=private", "true"), "none can run here", "is not installed")
}

func TestAGuestsPanicIsToldAndItsDiskKept(t *testing.T) {
	u := withQEMU(t)
	u.write("~/.config/hutch/config.toml", "[vm]\ntemplate = false\n[boost]\nmemory = '128m'\n")
	u.must("create", "box", inMachine, "--memory=128m")
	r := u.call("exec", "box", "--user=root", "sh", "-c", "echo kept > /file; sync; echo c > /proc/sysrq-trigger; sleep 60")
	contains(t, fmt.Sprint(r.status, " ", r.stderr), "125 ", "Kernel panic")
	u.awaitStates("box:stopped")
	equal(t, len(u.machines()), 0)
	equal(t, u.in("box", "cat /file"), "kept")
}
