//go:build slow && linux

package slow

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// hog needs 128 MiB, which the guest can spare if a limit fails.
var hog = []string{"python3", "-Sc", `b"x" * (128 << 20)`}

// forks tries to have 48 children at once, and prints how many it got.
var forks = []string{"python3", "-Sc", `
import os
gate, opener = os.pipe()
children = 0
try:
    while children < 48:
        if os.fork() == 0:
            os.close(opener)
            os.read(gate, 1)
            os._exit(0)
        children += 1
except BlockingIOError:
    pass
os.close(opener)
for _ in range(children):
    os.wait()
print(children)`}

// spin uses two seconds of CPU time, however long that takes.
var spin = []string{"python3", "-Sc", "import time\nwhile time.process_time() < 2: pass"}

// lift mounts the cgroups that it can see, lifts every limit that it can reach,
// tries to move upward, and then runs its arguments.
var lift = []string{"unshare", "-UrCm", "sh", "-c", `
mkdir -p /tmp/cgroups$$ && mount -t cgroup2 none /tmp/cgroups$$ && cd /tmp/cgroups$$ && echo mounted || exit 1
for dir in . .. ../.. /sys/fs/cgroup /proc/1/fd/*/..; do
	for file in memory.max memory.swap.max pids.max cpu.max; do
		if [ -e $dir/$file ]; then echo max >$dir/$file; fi
	done
	if [ -e $dir/cgroup.procs ]; then echo $$ >$dir/cgroup.procs; fi
done 2>/dev/null
exec "$@"`, "lift"}

func TestCgroupV2(t *testing.T) {
	onEachHost(t, func(t *testing.T) {
		checkHost(t)
		t.Run("layout", testLayout)
		t.Run("memory", testMemory)
		t.Run("lower", testLower)
		t.Run("run", testRun)
		t.Run("pids", testPids)
		t.Run("cpu", testCPU)
		t.Run("raise", testRaise)
		t.Run("sleep", testSleep)
		t.Run("stop", testStop)
		t.Run("crash", testCrash)
	})
}

// checkHost makes sure that the host is what its name says.
func checkHost(t *testing.T) {
	own := strings.TrimSpace(testkit.Read(t, "/proc/self/cgroup"))
	equal(t, "being in only the v2 hierarchy", strings.HasPrefix(own, "0::") && !strings.Contains(own, "\n"), true)
	equal(t, "being in the root cgroup", own == "0::/", thisHost == noSystemd)
	equal(t, "having systemd", testkit.Read(t, "/proc/1/comm") == "systemd\n", thisHost != noSystemd)
	equal(t, "being root", os.Geteuid() == 0, thisHost != systemdUser)
	if thisHost == systemdUser {
		must(t, try(t, "busctl", "--user", "status", "org.freedesktop.systemd1"))
	}
}

func testLayout(t *testing.T) {
	s := create(t, "--memory", "64m", "--pids", "32", "--cpus", "0.5")
	var stats struct {
		Limits struct {
			EnforcedBy string `json:"enforced_by"`
		}
	}
	testkit.Check(t, json.Unmarshal([]byte(s.do("stats", "--json")), &stats))
	equal(t, "enforced_by", stats.Limits.EnforcedBy, "cgroup v2")
	equal(t, "memory.max", s.read("cap/memory.max"), "67108864")
	equal(t, "pids.max", s.read("cap/pids.max"), "32")
	equal(t, "having a scope", hutchScopes(t) != "", thisHost != noSystemd)

	// A guest under the cap could be the one that is killed, or be unable to start a thread.
	pids := strings.Fields(field(t, s.guestStatus(), "NSpid:"))
	equal(t, "the pid inside of the process in guest", pids[len(pids)-1], "1")
	equal(t, "the pids.max that the guest shares", s.read("pids.max"), "max")
	equal(t, "the count of tasks under an idle cap", s.read("cap/pids.current"), "0")
	s.do("exec", "-d", "--", "sleep", "600")
	equal(t, "the process in cap/work", testkit.Read(t, "/proc/"+s.read("cap/work/cgroup.procs")+"/comm"), "sleep\n")
}

func testMemory(t *testing.T) {
	s := create(t, "--memory", "64m")
	s.do("exec", "-d", "--", "sleep", "600")
	bystander := s.read("cap/work/cgroup.procs")
	killedForMemory(t, s.exec(hog...))
	equal(t, "the kernel's count of kills", s.count("cap/memory.events", "oom_kill"), 1)
	equal(t, "what survived", s.read("cap/work/cgroup.procs"), bystander)
	equal(t, "the next command's output", must(t, s.exec("echo", "alive")), "alive")

	s.do("set", "--memory", "256m")
	must(t, s.exec(hog...))
}

func testLower(t *testing.T) {
	s := create(t, "--memory", "256m")
	s.do("exec", "-d", "--", "python3", "-Sc", "import time; held = b'x' * (96 << 20); time.sleep(600)")
	testkit.Eventually(t, "the memory is in use", func() bool { return s.count("cap/memory.stat", "anon") > 96<<20 })
	holder := s.read("cap/work/cgroup.procs")

	r := try(t, hutch, "set", s.name, "--memory", "64m")
	if r.status == 0 || !strings.Contains(r.stderr, "using more memory") {
		t.Errorf("a limit below what is in use should be refused, but set ended with status %d: %s", r.status, r.stderr)
	}
	equal(t, "memory.max after the refusal", s.read("cap/memory.max"), "268435456")

	// Cached files are no reason to refuse.
	must(t, s.exec("dd", "if=/dev/zero", "of=/workspace/cached", "bs=1M", "count=64"))
	equal(t, "using over 128 MiB with the cache", number(t, s.read("cap/memory.current")) > 128<<20, true)
	s.do("set", "--memory", "128m")
	equal(t, "memory.max", s.read("cap/memory.max"), "134217728")
	equal(t, "what survived", s.read("cap/work/cgroup.procs"), holder)
}

func testRun(t *testing.T) {
	run := func(memory string) result {
		return try(t, hutch, slices.Concat([]string{"run", "--workspace", "private", "--memory", memory, "--"}, hog)...)
	}
	killedForMemory(t, run("64m"))
	must(t, run("256m"))
	nothingLeft(t)
}

func testPids(t *testing.T) {
	s := create(t, "--pids", "32")
	r := s.exec(forks...)
	equal(t, "the count of children", r.stdout, "31")
	if !strings.Contains(r.stderr, "pids limit") {
		t.Errorf("the limit is not named in %q", r.stderr)
	}
	must(t, s.exec("true"))

	s.do("set", "--pids", "64")
	equal(t, "the count of children under a higher limit", must(t, s.exec(forks...)), "48")
}

func testCPU(t *testing.T) {
	s := create(t, "--cpus", "0.5")
	quota, period, _ := strings.Cut(s.read("cap/cpu.max"), " ")
	equal(t, "twice the quota", 2*number(t, quota), number(t, period))
	throttled := func() int {
		before := s.count("cap/cpu.stat", "nr_throttled")
		must(t, s.exec(spin...))
		return s.count("cap/cpu.stat", "nr_throttled") - before
	}
	// The work spans 40 periods, but on a busy machine the emulator may not use up the quota in each.
	if periods := throttled(); periods < 10 {
		t.Errorf("throttled in only %d periods:\n%s", periods, s.read("cap/cpu.stat"))
	}

	s.do("set", "--cpus", "2")
	// Not 0: the kernel may be late in charging a CPU that the emulator paused.
	if periods := throttled(); periods > 3 {
		t.Errorf("one thread with two CPUs was throttled in %d periods", periods)
	}
}

func testRaise(t *testing.T) {
	if thisHost == noSystemd {
		// The control: this does lift a limit that is on the process's own cgroup. Under systemd, nsdelegate stops it.
		const bare = cgroupRoot + "/control"
		testkit.Write(t, cgroupRoot+"/cgroup.subtree_control", "+memory")
		testkit.Write(t, bare+"/memory.max", "64M")
		must(t, try(t, "sh", slices.Concat([]string{"-ec", `echo $$ >$0/cgroup.procs; exec "$@"`, bare}, lift, hog)...))
		equal(t, "the control's memory.max", testkit.Read(t, bare+"/memory.max"), "max\n")
		testkit.Check(t, os.Remove(bare))
	}

	s := create(t, "--memory", "64m", "--pids", "32", "--cpus", "1")
	limits := func() (all string) {
		for _, file := range []string{"memory.max", "memory.swap.max", "pids.max", "cpu.max"} {
			all += file + "=" + s.read("cap/"+file) + " "
		}
		return all
	}
	before := limits()
	r := s.exec(slices.Concat(lift, hog)...)
	equal(t, "the probe's output", r.stdout, "mounted")
	killedForMemory(t, r)
	equal(t, "the cap", limits(), before)

	s.do("set", "--memory", "256m")
	must(t, s.exec(slices.Concat(lift, hog)...))
}

func testSleep(t *testing.T) {
	s := create(t, "--cpus", "0.5")
	s.do("exec", "-d", "--", "sh", "-c", "while :; do :; done")
	pid := s.read("cap/work/cgroup.procs")
	used := func() int { return s.count("cap/cpu.stat", "usage_usec") }
	frozen := func() int { return s.count("cap/work/cgroup.events", "frozen") }
	equal(t, "frozen at first", frozen(), 0)

	for _, waker := range [][]string{{"exec", "--", "true"}, {"wake"}} {
		s.do("sleep")
		equal(t, "frozen after sleep", frozen(), 1)
		before := used()
		time.Sleep(500 * time.Millisecond)
		equal(t, "the CPU time used asleep", used()-before, 0)

		s.do(waker[0], waker[1:]...)
		equal(t, "frozen after "+waker[0], frozen(), 0)
		equal(t, "the process after "+waker[0], s.read("cap/work/cgroup.procs"), pid)
		before = used()
		testkit.Eventually(t, "the process runs again", func() bool { return used() > before })
	}
}

// clutter leaves what makes a cgroup hard to remove: a frozen process, in nested
// cgroups such as an ordinary user's workload can make.
func (s *sandbox) clutter() {
	s.t.Helper()
	s.do("exec", "-d", "--", "sleep", "600")
	testkit.Write(s.t, s.cgroup+"/cap/work/a/b/cgroup.procs", s.read("cap/work/cgroup.procs"))
	s.do("sleep")
}

func testStop(t *testing.T) {
	s := create(t, "--memory", "64m")
	s.clutter()
	s.do("stop")
	nothingLeft(t)

	// It starts again with its limits.
	killedForMemory(t, s.exec(hog...))
}

func testCrash(t *testing.T) {
	s := create(t, "--memory", "64m")
	s.clutter()
	keeper := number(t, field(t, s.guestStatus(), "PPid:"))
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", keeper))
	if program != hutch {
		t.Fatalf("the guest's parent is %q, not a keeper: %v", program, err)
	}
	testkit.Check(t, syscall.Kill(keeper, syscall.SIGKILL))
	testkit.Eventually(t, "the keeper is gone", func() bool { return syscall.Kill(keeper, 0) != nil })
	if thisHost == noSystemd { // elsewhere systemd may be first
		equal(t, "the count of cgroups for prune to remove", len(hutchCgroups()), 1)
	}
	must(t, try(t, hutch, "prune"))
	nothingLeft(t)

	killedForMemory(t, s.exec(hog...))
}
