package backendtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/testkit"
)

var commandChecks = []check{
	{"ExitStatusIsExact", func(t *testing.T, f *fixture) {
		for _, status := range []int{125, 255, 0, 1, 42}[:min(f.rounds(), 5)] {
			out, err := f.try(defaults, nil, "exit", strconv.Itoa(status))
			testkit.Check(t, err)
			equal(t, out.Status, status)
			equal(t, out.stdout+"|"+out.stderr, "|bye")
		}
		if runtime.GOOS == "windows" {
			return // it has no signals
		}
		out, err := f.try(defaults, nil, "die")
		testkit.Check(t, err)
		equal(t, out.Status, 128+9)
	}},
	{"MissingOrUnrunnableCommand", func(t *testing.T, f *fixture) {
		notes := "./" + filepath.Base(f.write("notes", "text"))
		if f.inPod() {
			notes = "/etc/passwd"
		}
		for command, want := range map[string]int{"no-such": 127, "./no-such": 127, notes: 126} {
			result, err := f.client.Run(t.Context(), f.policy(defaults), hutch.Command{Args: []string{command}})
			equal(t, result.Status, want)
			contains(t, fmt.Sprint(err), command)
		}
	}},
	{"ArgumentsAreExact", func(t *testing.T, f *fixture) {
		args := []string{"", "a b", "!", "$HOME", `"'\`, "line\nbreak", "*", "--help", "caf\xe9", strings.Repeat("x", 100_000)}
		if runtime.GOOS == "windows" {
			args = args[:len(args)-2] // its command line is short, and is text
		}
		equal(t, f.can(defaults, append([]string{"args"}, args...)...), fmt.Sprintf("%q", args))
	}},
	{"BytesAreExact", func(t *testing.T, f *fixture) {
		data := make([]byte, 5<<20)
		_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
		out, err := f.try(defaults, bytes.NewReader(data), "cat")
		testkit.Check(t, err)
		equal(t, out.stdout == string(data), true)
	}},
	{"DoesNotWaitForStdin", func(t *testing.T, f *fixture) {
		silent, writer := io.Pipe()
		defer writer.Close()
		out, err := f.try(defaults, silent, "exit", "3")
		testkit.Check(t, err)
		equal(t, out.Status, 3)
	}},
	{"BackgroundProcessesEndWithTheCommand", func(t *testing.T, f *fixture) {
		f.can(defaults, "linger", "lock")
		file, err := os.Open(filepath.Join(f.project, "lock"))
		testkit.Check(t, err)
		defer file.Close()
		testkit.Check(t, filelock.Lock(file, filelock.Exclusive|filelock.NoWait))
	}},
	{"TimeoutEndsIt", func(t *testing.T, f *fixture) {
		out, err := f.try(hutch.Policy{Timeout: 50 * time.Millisecond}, nil, "sleep")
		testkit.Check(t, err)
		equal(t, out.Status, hutch.StatusTimeout)
		equal(t, out.TimedOut, true)
		f.can(hutch.Policy{Timeout: time.Minute}, "whoami")
	}},
	{"CancellingEndsIt", func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		_, err := f.client.Run(ctx, f.policy(defaults), hutch.Command{Args: []string{f.probe, "sleep"}})
		equal(t, errors.Is(err, context.DeadlineExceeded), true)
	}},
	{"SameUserAndFolder", func(t *testing.T, f *fixture) {
		equal(t, f.can(defaults, "whoami"), fmt.Sprintln(os.Getuid(), os.Getgid(), f.workspace()))
	}},
	{"OnlyListedVariablesPass", func(t *testing.T, f *fixture) {
		t.Setenv("PRIVATE_THING", "kept-out")
		t.Setenv("ASKED_FOR", "let-in")
		t.Setenv("LANG", "C.UTF-8")
		env := f.can(hutch.Policy{Env: []string{"ASKED_FOR", "GIVEN=a=b"}}, "env")
		contains(t, env, "ASKED_FOR=let-in\n", "GIVEN=a=b\n", "LANG=C.UTF-8\n")
		equal(t, strings.Contains(env, "kept-out"), false)
	}},
	{"LeavesNoDescriptorOrProcess", func(t *testing.T, f *fixture) {
		held := func() int {
			fds, _ := os.ReadDir("/proc/self/fd")
			return len(fds)
		}
		children := func() (count int) {
			lists, _ := filepath.Glob("/proc/self/task/*/children")
			for _, list := range lists {
				pids, _ := os.ReadFile(list)
				count += len(bytes.Fields(pids))
			}
			return count
		}
		servers := children()
		if !f.copies() {
			f.write(".env", "A=1")
		}
		f.can(defaults, "whoami")
		before := held()
		for range f.rounds() {
			f.can(defaults, "linger", "lock")
		}
		testkit.Eventually(t, "the descriptors are closed", func() bool { return held() <= before })
		testkit.Eventually(t, "the children are reaped", func() bool { return children() <= servers })
	}},
}
