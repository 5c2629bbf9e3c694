package backendtest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

const lastingName = "a lasting one"

// replica is one state folder, as each hutchd has its own.
type replica struct{ *fixture }

func (r replica) folder() store.Folder { return (&store.Store{Dir: r.state}).Folder(lastingName) }

func (r replica) exec(t *testing.T, script string) string {
	t.Helper()
	var out bytes.Buffer
	result, err := r.client.Exec(t.Context(), lastingName, hutch.Exec{Args: []string{"sh", "-ec", script}, Stdout: &out, Stderr: &out})
	if err != nil || result.Status != 0 {
		t.Fatalf("%q should work: %v, status %d: %s", script, err, result.Status, &out)
	}
	return out.String()
}

func (r replica) stats(t *testing.T) hutch.Stats {
	t.Helper()
	stats, err := r.client.Stats(t.Context(), lastingName)
	testkit.Check(t, err)
	return stats
}

// inherit takes all that one replica can have of another.
func (r replica) inherit(t *testing.T, from replica) {
	for _, name := range []string{"sandbox.json", "state.json"} {
		testkit.Write(t, r.folder().Path(name), testkit.Read(t, from.folder().Path(name)))
	}
}

func signal(t *testing.T, pid int, which os.Signal) {
	t.Helper()
	process, err := os.FindProcess(pid)
	testkit.Check(t, err)
	testkit.Check(t, process.Signal(which))
}

// clerkOf returns a keeper's only child.
func clerkOf(t *testing.T, keeper int) int {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", keeper))
	var children string
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children += string(text)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(children))
	testkit.Check(t, err)
	return pid
}

// interrupted calls once before its first Read.
type interrupted func()

func (i interrupted) Read([]byte) (int, error) {
	i()
	return 0, io.EOF
}

// RunLasting takes one sandbox through its life, between two state folders. It needs Linux, and two pods.
func (p Pods) RunLasting(t *testing.T) {
	one, two := replica{p.newSuite(t).newFixture(t)}, replica{p.newSuite(t).newFixture(t)}
	var got atomic.Value
	server := testkit.ServeTLS(t, func(_ http.ResponseWriter, r *http.Request) { got.Store(r.Header.Get("Authorization")) })
	for _, r := range []replica{one, two} {
		testkit.Check(t, r.client.SetSecret(t.Context(), hutch.Secret{Name: "TOKEN", Hosts: []string{"api.test"}}, realKey))
		t.Cleanup(func() { _ = r.client.Remove(context.Background(), lastingName, hutch.RemoveOptions{Force: true}) })
	}
	policy := hutch.Policy{Backend: one.backend, Secrets: []string{"TOKEN"}, Routes: []string{server.Route("api.test")}, CAs: []string{server.CA}, Disk: "64m"}
	testkit.Check(t, one.client.Create(t.Context(), lastingName, policy, hutch.CreateOptions{}))
	one.exec(t, "echo work >file; echo home >~/file; echo memory >/tmp/file; mkfifo ask answer")
	// It holds the stand-in of the first keeper, and trusts only that one's authority.
	const asker = `while read -r _ <ask; do /probe get https://api.test/ "Authorization=$TOKEN" >/dev/null; echo $$ $? >answer; done`
	_, err := one.client.Start(t.Context(), lastingName, hutch.Exec{Args: []string{"sh", "-c", asker}, Restart: true})
	testkit.Check(t, err)
	ask := func(t *testing.T, r replica) string {
		t.Helper()
		got.Store("")
		answer := r.exec(t, "echo >ask; cat answer")
		equal(t, got.Load(), any(realKey))
		return answer
	}
	first := ask(t, one)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"ABrokenExecStreamLosesNoByte", func(t *testing.T) {
			data := make([]byte, 3<<20)
			_, _ = rand.NewChaCha8([32]byte{2}).Read(data)
			clerk := clerkOf(t, one.stats(t).KeeperPID)
			input := io.MultiReader(bytes.NewReader(data[:1<<20]), interrupted(func() { signal(t, clerk, os.Kill) }), bytes.NewReader(data[1<<20:]))
			var out bytes.Buffer
			_, err := one.client.Exec(t.Context(), lastingName, hutch.Exec{Args: []string{"cat"}, Stdin: input, Stdout: &out})
			testkit.Check(t, err)
			equal(t, bytes.Equal(out.Bytes(), data), true)
			equal(t, clerkOf(t, one.stats(t).KeeperPID) != clerk, true)
			equal(t, ask(t, one), first)
		}},
		{"AnotherStateAdoptsItFromAKilledKeeper", func(t *testing.T) {
			signal(t, one.stats(t).KeeperPID, os.Kill)
			two.inherit(t, one)
			equal(t, two.exec(t, "cat file ~/file /tmp/file"), "work\nhome\nmemory\n")
			equal(t, ask(t, two), first)
		}},
		{"ALingeringKeeperEndsAndLeavesThePod", func(t *testing.T) {
			one.inherit(t, two)
			equal(t, ask(t, one), first)
			testkit.Eventually(t, "the old keeper has ended", func() bool { return !two.folder().IsHeld() })
			contains(t, fmt.Sprint(two.client.Stop(t.Context(), lastingName)), "another keeper has taken")
			pruned, err := two.client.Prune(t.Context())
			testkit.Check(t, err)
			equal(t, len(pruned.Left), 0)
			equal(t, ask(t, one), first)
			all, err := one.client.Processes(t.Context(), lastingName)
			testkit.Check(t, err)
			equal(t, fmt.Sprint(len(all), all[0].State, all[0].Restarts), "1running0")
		}},
		{"ATerminatedKeeperLeavesThePod", func(t *testing.T) {
			signal(t, one.stats(t).KeeperPID, syscall.SIGTERM)
			testkit.Eventually(t, "the keeper has ended", func() bool { return !one.folder().IsHeld() })
			equal(t, ask(t, one), first)
		}},
		{"FilesAreCopiedButNotForked", func(t *testing.T) {
			for inside, want := range map[string]string{"~": "home\n", "/workspace": "work\n"} {
				copied := filepath.Join(testkit.TempDir(t), "copied")
				testkit.Check(t, one.client.CopyOut(t.Context(), lastingName, inside, copied, hutch.CopyOptions{}))
				equal(t, testkit.Read(t, filepath.Join(copied, "file")), want)
				testkit.Check(t, one.client.CopyIn(t.Context(), lastingName, copied, inside))
				equal(t, one.exec(t, "cat "+inside+"/copied/file"), want)
			}
			contains(t, fmt.Sprint(one.client.Fork(t.Context(), lastingName, "twin")), "cannot be forked")
		}},
		{"SleepKeepsOnlyTheVolume", func(t *testing.T) {
			testkit.Check(t, one.client.Sleep(t.Context(), lastingName))
			equal(t, one.stats(t).State, "asleep")
			testkit.Eventually(t, "the keeper has ended", func() bool { return !one.folder().IsHeld() })
			two.inherit(t, one)
			equal(t, two.exec(t, "test ! -e /tmp/file; cat file ~/file"), "work\nhome\n")
			contains(t, ask(t, two), " 0\n")
		}},
		{"TheDiskLimitHoldsOnAnyVolume", func(t *testing.T) {
			result, err := two.client.Exec(t.Context(), lastingName, hutch.Exec{Args: []string{"sh", "-ec", "dd if=/dev/zero of=large bs=1M count=100; sleep 120"}})
			testkit.Check(t, err)
			equal(t, result.Status != 0, true)
			two.exec(t, "rm large")
		}},
		{"RemovalTakesTheVolume", func(t *testing.T) {
			testkit.Check(t, two.client.Remove(t.Context(), lastingName, hutch.RemoveOptions{}))
			contains(t, fmt.Sprint(one.client.Wake(t.Context(), lastingName)), "its volume is not in")
		}},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}
