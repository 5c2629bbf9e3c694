//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

// hog holds this many MiB for long enough that a watcher should see it.
func hog(mebibytes int) []string { return hogFor(mebibytes, time.Second) }

// doomedHog holds them until it is killed, however late a watcher looks.
func doomedHog(mebibytes int) []string { return hogFor(mebibytes, testkit.Patience) }

func hogFor(mebibytes int, span time.Duration) []string {
	return []string{"python3", "-c", fmt.Sprintf("import time; x = b'x' * (%d << 20); time.sleep(%f)", mebibytes, span.Seconds())}
}

func forkLoop(count int) string { return fmt.Sprintf("for i in $(seq %d); do sleep 600 & done", count) }

func TestEachHogHitsItsLimitWhileANeighbourAnswers(t *testing.T) {
	u := newOwner(t)
	u.must("create", "neighbour", "-p", "0:7000")
	u.awaitLog("neighbour", u.must("exec", "neighbour", "-d", "python3", "-c", counter), "listening")
	u.must("create", "box", "--memory", "96m", "--pids", "30", "--disk", "32m")
	keeper, visits := u.stats("box").KeeperPID, 0
	hits := func(limit string, command ...string) {
		t.Helper()
		r := u.call(append([]string{"exec", "box", "--"}, command...)...)
		contains(t, r.stderr, limit+" limit of", "--"+limit)
		equal(t, r.status != 0, true)
		visits++
		equal(t, u.visit("neighbour"), fmt.Sprint(visits))
		contains(t, u.must("events", "box"), limit+" limit of")
	}

	u.must(append([]string{"exec", "box"}, hog(40)...)...)
	hits("memory", doomedHog(300)...)

	u.in("box", "head -c 10000000 /dev/zero > small")
	hits("disk", "sh", "-ec", "head -c 200000000 /dev/zero > ~/big; sleep 90")
	u.in("box", "rm ~/big; head -c 10000000 /dev/zero > small")

	u.in("box", forkLoop(10))
	hits("pids", "sh", "-c", forkLoop(200))
	equal(t, u.ps("box")[1].Pids <= 22, true)
	for _, p := range u.ps("box") {
		u.must("kill", "box", fmt.Sprint(p.ID))
	}

	printer := u.must("exec", "box", "-d", "yes", strings.Repeat("y", 200))
	testkit.Eventually(t, "it has printed more than its log holds", func() bool {
		var printed int64
		for _, point := range u.stats("box").Pulse {
			printed += point.Output
		}
		return printed > 5<<20
	})
	size := len(u.must("logs", "box", printer))
	equal(t, size > 900<<10 && size < 2200<<10, true)
	equal(t, u.visit("neighbour"), "4")
	equal(t, u.stats("box").KeeperPID, keeper)
}

func TestOutOfMemoryIsNamedAndLimitsChangeLive(t *testing.T) {
	u := newOwner(t)
	u.write("~/.config/hutch/config.toml", "[boost]\nmemory = '512m'\npids = 100\n")
	u.must("create", "box", "--memory", "64m", "--pids", "20")
	u.must(append([]string{"exec", "box", "-d"}, doomedHog(200)...)...)
	testkit.Eventually(t, "it is killed", func() bool { return u.ps("box")[0].State == "exited" })
	contains(t, u.ps("box")[0].Reason, "memory limit of 64 MiB")

	waiting := u.must("exec", "box", "-d", "sh", "-ec", "until test -e go; do sleep 0.05; done; "+forkLoop(30)+"; echo forked")
	u.must("set", "box", "--memory", "160m", "--pids", "50")
	u.in("box", "touch go")
	u.awaitLog("box", waiting, "forked")
	fits := func(command []string) bool { return u.call(append([]string{"exec", "box"}, command...)...).status == 0 }
	equal(t, fmt.Sprint(fits(hog(100)), fits(doomedHog(300))), "true false")
	u.must("boost", "box")
	equal(t, fmt.Sprint(fits(hog(300)), u.stats("box").Limits.Pids), "true 100")
	u.must("set", "box", "--pids", "60")
	equal(t, u.stats("box").Limits.Memory, 512<<20)
	u.in("box", "head -c 3000000 /dev/zero > file")
	contains(t, u.call("set", "box", "--disk", "2m").stderr, "more on disk")
	contains(t, u.call("exec", "box", "sh", "-c", "head -c 50000000 /dev/zero > /tmp/file").stderr, "/tmp is full")
	u.outside("hutch stop box; hutch wake box")
	equal(t, u.stats("box").Limits.Memory, 160<<20)
}

func TestLimitsOfARun(t *testing.T) {
	u := newOwner(t)
	r := u.call(append([]string{"run", "--memory", "64m"}, doomedHog(300)...)...)
	equal(t, r.status, 137)
	contains(t, r.stderr, "memory limit")

	// In the project, in a folder that cannot be read, and in a file that has no name.
	const fill = "head -c 60000000 /dev/zero"
	t.Run("ALargeFileThatIsOnlyTouchedIsFree", func(t *testing.T) {
		// On a disk that others are filling, the watcher cannot tell.
		t.Setenv("TMPDIR", "/dev/shm")
		u := newUser(t)
		u.path = append(u.path, "/usr/bin")
		u.outside(fill + " > already-there")
		u.inside("touch already-there; head -c 1000000 /dev/zero > small; sleep 0.2", "--disk", "16m")
	})
	for _, script := range []string{fill + " > big", "mkdir d; exec > d/big; chmod 0 d; " + fill, "exec > gone; rm gone; " + fill} {
		contains(t, u.refused(script+"; sleep 90", "--disk", "16m").stderr, "disk limit of 16 MiB")
	}
	u.outside("chmod 700 d")

	flags := []string{"--cpu-time", "1s", "--open-files", "50", "--file-size", "1m", "--address-space", "1g"}
	equal(t, u.inside("ulimit -Hn; ulimit -Hv; ulimit -n 40; ulimit -n 60 2>/dev/null || echo held", flags...), "50\n1048576\nheld")
	contains(t, u.refused("while :; do :; done", flags...).stderr, "cpu-time limit of 1s")
	contains(t, u.refused("head -c 2000000 /dev/zero > large", flags...).stderr, "file-size limit of 1 MiB")
}

func TestExplainSaysHowLimitsAreHeld(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "--disk", "32m")
	limits, explained := u.stats("box").Limits, u.must("explain", "box")
	contains(t, explained, "32 MiB")
	equal(t, strings.Contains(explained, "a watcher enforces the memory limit"), limits.EnforcedBy == "watcher")
	equal(t, strings.Contains(explained, "disk has no hard cap"), limits.DiskEnforcedBy == "watcher")

	r := u.try("timeout 1 sh -c 'while :; do :; done' || times", "--cpus", "0.1")
	if limits.EnforcedBy == "watcher" {
		equal(t, r.status, 125)
		contains(t, r.stderr, "--cpus cannot be enforced")
		return
	}
	// A busy machine could only make it less.
	var seconds float64
	_, err := fmt.Sscanf(strings.Split(r.stdout, "\n")[1], "0m%fs", &seconds)
	testkit.Check(t, err)
	equal(t, seconds < 0.3, true)
	equal(t, u.in("box", "grep -c hutch- /proc/1/cgroup || true") == u.in("box", "grep -c hutch- /proc/self/cgroup"), limits.EnforcedBy == "cgroup v2")
}

func TestKilledKeeperLeavesNoResidue(t *testing.T) {
	u := newOwner(t)
	u.must("create", "box", "--disk", "32m")
	marker := fmt.Sprint("900.", os.Getpid())
	u.must("exec", "box", "-d", "sleep", marker)
	u.must("sleep", "box")
	keeper := u.stats("box").KeeperPID
	residue := fmt.Sprintf(`{ grep -als '[9]%s' /proc/[0-9]*/cmdline; find /sys/fs/cgroup -name 'hutch-%d-*'; find ~/.local -type s;
		grep -ls %s /sys/block/loop*/loop/backing_file; } 2>/dev/null || true`, marker[1:], keeper, u.home)
	contains(t, u.outside(residue), "cmdline", "keeper.sock")
	testkit.Check(t, syscall.Kill(keeper, syscall.SIGKILL))
	testkit.Eventually(t, "nothing is left", func() bool { return u.outside("hutch prune >/dev/null; "+residue) == "" })
	contains(t, u.call("exec", "box", "true").stderr, "its keeper was killed")
}

func TestOthersWritesDoNotCountAgainstACopy(t *testing.T) {
	u := newOwner(t)
	u.outside("echo deps > .gitignore; mkdir deps; cd deps; seq 600 | while read n; do echo > $n; done")
	u.gitInit()
	u.must("create", "box", "--copy", "--disk", "8m")
	u.must("exec", "box", "-d", "sleep", "600")
	u.outside("head -c 30000000 /dev/zero > ~/elsewhere; hutch exec box false || true")
	equal(t, u.ps("box")[0].State, "running")
	contains(t, u.call("exec", "box", "sh", "-c", "head -c 30000000 /dev/zero > deps/big; sleep 90").stderr, "disk limit")
}
