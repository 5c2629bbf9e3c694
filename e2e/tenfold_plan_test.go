//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestTenTimesTheLimitsOfAPlan(t *testing.T) {
	u := newPlanner(t)
	plans := 0
	plan := func(text string, flags ...string) string {
		plans++
		return u.refusal("", append([]string{"plan", u.write(fmt.Sprintf("~/p%d.toml", plans), text)}, flags...)...)
	}
	const task = "[[task]]\nid = 'a'\ncommand = 'true'\n"
	number := func(format string) func(int) string {
		return func(n int) string { return plan(fmt.Sprintf(format, n)) }
	}
	tryTenfold(t, func() string { return u.outside("git status --short; " + allRefs) }, []documentedLimit{
		{"a file", 1 << 20, 1 << 20, "1024 KiB", func(n int) string { return plan(padded(task, n)) }},
		{"its keys", 2, 10000, "10000 keys", func(n int) string { return plan(task + strings.Repeat("[[task]]\nid='b'\ncommand='true'\n", n/3)) }},
		{"an id", 24, 24, "up to 24 letters", func(n int) string { return plan("[[task]]\ncommand = 'true'\nid = '" + letters(n) + "'") }},
		{"an input", 100 << 10, 100 << 10, "100 KiB", func(n int) string { return plan(task + "inputs = ['" + letters(n) + "']") }},
		{"the tasks", 2, 1000, "over 1000 tasks", func(n int) string { return plan(task + "inputs = [" + numbered(n, "'%d'", ",") + "]") }},
		{"the retries", 10, 10, "and 10 retries", number(task + "check = 'true'\nretries = %d")},
		{"the attempts", 2, 16, "up to 16 attempts", number(task + "attempts = %d")},
		{"the tasks at once", 256, 256, "running must be from 1 to 256", number(task + "[limits]\nrunning = %d")},
		{"the delegations", 100, 100, "delegations must be from 1 to 100", number(task + "[limits]\ndelegations = %d")},
		{"the depth", 4, 4, "depth must be from 1 to 4", number(task + "[limits]\ndepth = %d")},
		{"the limit on tasks", 100000, 100000, "tasks must be from 1 to 100000", number(task + "[limits]\ntasks = %d")},
		{"a name", 40, 19, "may have 40 bytes", func(n int) string { return plan(task, "--name", letters(n)) }},
	})
}

func TestTenTimesWhatATaskHandsOn(t *testing.T) {
	u := newPlanner(t)
	plans := 0
	plan := func(format string, args ...any) string {
		plans++
		return u.refusal("", "plan", u.write(fmt.Sprintf("~/p%d.toml", plans), "[[task]]\nid = 'a'\n"+fmt.Sprintf(format, args...)))
	}
	output := func(task string) result { return u.call("plan", "output", fmt.Sprint("p", plans), task) }
	split := func(subtasks string) string {
		u.write("subtasks", subtasks)
		defer os.Remove(u.abs("subtasks"))
		return plan("split = true\ncommand = 'cat subtasks > $HUTCH_SUBTASKS'")
	}
	kept := func() string { return u.outside("git status --short; git log --oneline") }
	tryTenfold(t, kept, []documentedLimit{
		{"a file of sub-tasks", 256 << 10, 256 << 10, "larger than 256 KiB", func(n int) string { return split(padded("[[task]]\ncommand = 'true'", n)) }},
		{"the sub-tasks", 3, 3, "there may be 3 sub-tasks", func(n int) string { return split(strings.Repeat("[[task]]\ncommand = 'true'\n", n)) }},
		{"their depth", 3, 3, "only 3 are left", func(n int) string {
			u.write("deeper", `[ $1 = 0 ] || [ -z "$HUTCH_SUBTASKS" ] || printf '[[task]]\nsplit = true\ncommand = "sh deeper %d"\n' $(($1 - 1)) > $HUTCH_SUBTASKS`)
			defer os.Remove(u.abs("deeper"))
			failure := plan("split = true\ncommand = 'sh deeper %d'", n)
			return cmp.Or(failure, unlessAll(strings.Count(u.must("plan", "status", fmt.Sprint("p", plans), "--json"), `"id"`)-1, n))
		}},
		{"a check's feedback", 15 << 10, 16 << 10, "only 16384 are left", func(n int) string {
			// The check passes once the task has been told.
			failure := plan(`command = 'printf %%s "$HUTCH_FEEDBACK" | tr -cd @ | wc -c; [ -z "$HUTCH_FEEDBACK" ] || touch told'
				check = 'test -e told || { head -c %d /dev/zero | tr "\0" @; false; }'`, n)
			told, _ := strconv.Atoi(strings.TrimSpace(output("a").stdout))
			return cmp.Or(failure, unlessAll(told, n))
		}},
		{"a task's stderr", 200 << 10, 256 << 10, "only 262144 are left", func(n int) string {
			failure := plan(`command = 'head -c %d /dev/zero >&2'`, n)
			return cmp.Or(failure, unlessAll(strings.Count(output("a").stderr, "\x00"), n))
		}},
	})
	tryTenfold(t, kept, heavy(documentedLimit{"the MiB of output that a task is given", 4, 64, "only 64 are left", func(n int) string {
		failure := plan("command = 'head -c 1048576 /dev/zero'\ninputs = [%s]\n[[task]]\nid = 'b'\nneeds = ['a']\ncommand = 'cat $HUTCH_OUTPUTS/* | wc -c'", numbered(n, "'%d'", ","))
		given, _ := strconv.Atoi(strings.TrimSpace(output("b").stdout))
		return cmp.Or(failure, unlessAll(given>>20, n))
	}}))
}

func TestTenTimesTheTasksAheadOfASlowOneWait(t *testing.T) {
	if !testkit.Long() {
		t.Skip("set HUTCH_TEST_LONG=1")
	}
	u := newPlanner(t)
	u.plan("[[task]]\nid = 'slow'\ncommand = 'sleep 600'\n[[task]]\nid = 'quick'\ncommand = 'true'\ninputs = ["+numbered(640, "'%d'", ",")+"]", "-d")
	count := func(state string) int { return strings.Count(u.taskStates(), ":"+state) }
	// The slow one is the first of the 64.
	testkit.Eventually(t, "63 have finished", func() bool { return count("finished") >= 63 })
	time.Sleep(2 * time.Second) // for one too many to start
	equal(t, fmt.Sprint(count("finished"), count("waiting")), "63 577")
	u.must("plan", "cancel", "p", "slow")
	testkit.Eventually(t, "the rest go on", func() bool { return count("done") > 64 })
	u.must("plan", "cancel", "p")
	u.call("plan", "status", "p", "--wait")
}
