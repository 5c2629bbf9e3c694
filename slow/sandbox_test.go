//go:build slow && linux

package slow

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

const (
	hutch      = "/opt/slow/hutch" // in the guest
	cgroupRoot = "/sys/fs/cgroup"
)

type result struct {
	command, stdout, stderr string
	status                  int
}

func try(t *testing.T, program string, args ...string) result {
	t.Helper()
	return tryFor(t, 90*time.Second, program, args...)
}

func tryFor(t *testing.T, patience time.Duration, program string, args ...string) result {
	t.Helper()
	// Not t.Context, which has ended by the time that cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdout, command.Stderr, command.WaitDelay = &stdout, &stderr, 5*time.Second
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return result{command.String(), strings.TrimSpace(stdout.String()), stderr.String(), command.ProcessState.ExitCode()}
}

// must requires a command to succeed with no word of a limit, and returns what it printed.
func must(t *testing.T, r result) string {
	t.Helper()
	if r.status != 0 || strings.Contains(r.stderr, " limit") {
		t.Fatalf("%s\nended with status %d:\n%s\n%s", r.command, r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

func killedForMemory(t *testing.T, r result) {
	t.Helper()
	if r.status != 137 || !strings.Contains(r.stderr, "memory limit") {
		t.Fatalf("%s\nshould be killed at the memory limit, but ended with status %d:\n%s\n%s", r.command, r.status, r.stdout, r.stderr)
	}
}

// sandbox is a lasting one. Tests have one at a time, which is how they find its cgroup.
type sandbox struct {
	t            *testing.T
	name, cgroup string
}

func create(t *testing.T, flags ...string) *sandbox {
	t.Helper()
	s := &sandbox{t: t, name: filepath.Base(t.Name())}
	must(t, try(t, hutch, slices.Concat([]string{"create", s.name}, flags)...))
	t.Cleanup(func() {
		s.do("rm")
		nothingLeft(t)
	})
	found := slices.DeleteFunc(hutchCgroups(), func(dir string) bool {
		_, err := os.Stat(dir + "/cap/work")
		return err != nil
	})
	if len(found) != 1 {
		t.Fatalf("want one sandbox's cgroup, but there are %q", hutchCgroups())
	}
	s.cgroup = found[0]
	return s
}

// do requires a hutch command on the sandbox to succeed.
func (s *sandbox) do(verb string, args ...string) string {
	s.t.Helper()
	return must(s.t, try(s.t, hutch, slices.Concat([]string{verb, s.name}, args)...))
}

func (s *sandbox) exec(command ...string) result {
	s.t.Helper()
	return try(s.t, hutch, slices.Concat([]string{"exec", s.name, "--"}, command)...)
}

// read returns a file of the sandbox's cgroup, as the host sees it.
func (s *sandbox) read(file string) string {
	s.t.Helper()
	return strings.TrimSpace(testkit.Read(s.t, filepath.Join(s.cgroup, file)))
}

// count returns one number from a file such as cpu.stat.
func (s *sandbox) count(file, key string) int {
	s.t.Helper()
	return number(s.t, field(s.t, s.read(file), key))
}

// guestStatus is /proc/PID/status for the one process in the guest's cgroup.
func (s *sandbox) guestStatus() string {
	s.t.Helper()
	return testkit.Read(s.t, "/proc/"+s.read("guest/cgroup.procs")+"/status")
}

// hutchCgroups lists every cgroup on the host that is named as hutch's.
func hutchCgroups() (dirs []string) {
	_ = filepath.WalkDir(cgroupRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "hutch-") {
			dirs = append(dirs, path)
		}
		return nil // a cgroup may go during the walk
	})
	return dirs
}

// hutchScopes lists hutch's units in the user's systemd, or in the system's for root, failed ones too.
func hutchScopes(t *testing.T) string {
	t.Helper()
	if thisHost == noSystemd {
		return ""
	}
	manager := map[string]string{systemdRoot: "--system", systemdUser: "--user"}[thisHost]
	return must(t, try(t, "systemctl", manager, "list-units", "--all", "--plain", "--no-legend", "hutch-*"))
}

// nothingLeft waits, because systemd removes an empty scope in its own time.
func nothingLeft(t *testing.T) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		cgroups, scopes := hutchCgroups(), hutchScopes(t)
		if len(cgroups) == 0 && scopes == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("left behind: cgroups %q, scopes %q", cgroups, scopes)
		}
	}
}

// field returns the rest of the line whose first word is key.
func field(t *testing.T, text, key string) string {
	t.Helper()
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			return strings.Join(words[1:], " ")
		}
	}
	t.Fatalf("no %q in:\n%s", key, text)
	return ""
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	testkit.Check(t, err)
	return n
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}
