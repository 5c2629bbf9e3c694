//go:build linux

package e2e

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

// What can be counted of a start. `go run ./bench start exec` says what a rise costs.
const (
	callsBudget     = 2800
	initBytesBudget = 450_000
	sizeBudget      = 33_000_000
)

// withinBudget also fails for a count so low that it has probably missed something.
func withinBudget(t *testing.T, what string, count, budget int) {
	t.Helper()
	t.Logf("%d %s", count, what)
	if count > budget || count < budget/2 {
		t.Errorf("%d %s, and the budget is %d: find the cause, or change the budget and say why", count, what, budget)
	}
}

func TestSizeOfTheProgram(t *testing.T) {
	testkit.Static(t)
	info, err := os.Stat(testkit.Hutch(t))
	testkit.Check(t, err)
	withinBudget(t, "bytes in the program", int(info.Size()), sizeBudget)
}

func TestBytesAllocatedBeforeMain(t *testing.T) {
	testkit.Static(t)
	u := newUser(t)
	u.setenv("GODEBUG=inittrace=1")
	total := 0
	for _, found := range regexp.MustCompile(`(\d+) bytes`).FindAllStringSubmatch(u.call("version").stderr, -1) {
		bytes, _ := strconv.Atoi(found[1])
		total += bytes
	}
	withinBudget(t, "bytes allocated before main", total, initBytesBudget)
}

func TestSystemCallsOfAStart(t *testing.T) {
	// How many of these there are depends on the scheduler, and on what else the machine runs.
	const uncounted = "futex,nanosleep,sched_yield,epoll_pwait,tgkill,getpid,rt_sigreturn,read"
	testkit.Static(t)
	u := newUser(t)
	u.needs("strace", "strace")
	u.gitInit()
	u.inside("true") // a project's first start fills the caches
	trace, least := filepath.Join(u.root, "trace"), math.MaxInt
	for range 3 {
		u.succeeded("strace", u.finish(u.command(u.root+"/bin/strace", "-f", "-o", trace, "-e", "trace=!"+uncounted, u.hutch, "run", "--", "true")))
		// From here on the keeper has timers, whose work depends on how slow strace is.
		before, _, walled := strings.Cut(testkit.Read(t, trace), "seccomp(SECCOMP_SET_MODE_FILTER")
		equal(t, walled, true)
		least = min(least, len(regexp.MustCompile(`(?m)^\d+ +\w+\(`).FindAllString(before, -1)))
	}
	withinBudget(t, "system calls until the wall is complete", least, callsBudget)
}
