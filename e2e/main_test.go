//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestMain(m *testing.M) { os.Exit(testkit.Main(m)) }

// user is a made-up person in a project of theirs. Their PATH starts with only
// a few of the system's programs, so that no package manager needs asking.
type user struct {
	t                   *testing.T
	hutch               string
	root, home, project string
	path                []string
	env                 []string
}

func newUser(t *testing.T) *user {
	u := &user{t: t, hutch: testkit.Hutch(t), root: testkit.TempDir(t)}
	u.home = filepath.Join(u.root, "home")
	u.project = filepath.Join(u.home, "project")
	testkit.Check(t, os.MkdirAll(u.project, 0o755))
	u.path = []string{filepath.Dir(u.hutch), u.root + "/bin"}
	u.env = append(testkit.RaceEnv(), "HOME="+u.home, "LANG=C.UTF-8", "SHELL=/bin/sh", "TERM=xterm", "HISTFILE=", "HUTCH_KEYCHAIN=off")
	testkit.Write(t, filepath.Join(u.home, ".gitconfig"), "[user]\nname = Ada\nemail = ada@example.test\n[init]\ndefaultBranch = main\n")
	u.needs("coreutils", "sh", "bash", "env", "cat", "ls", "mv", "rm", "ln", "cp", "mkdir", "touch", "chmod", "head", "tail", "sleep",
		"id", "stat", "yes", "seq", "sed", "grep", "tr", "wc", "true", "echo", "printf", "stty", "tty", "uname", "dirname", "basename", "readlink", "find", "sort")
	return u
}

// needs puts real programs on the user's PATH. from is the Debian or npm package that has them.
func (u *user) needs(from string, programs ...string) {
	u.t.Helper()
	testkit.Check(u.t, os.MkdirAll(u.root+"/bin", 0o755))
	for _, program := range programs {
		// The system's own, where there is one: a version manager's shim needs its user's real home.
		path := "/usr/bin/" + program
		if _, err := os.Stat(path); err != nil || slices.Contains([]string{"node", "npm"}, program) {
			path = testkit.Require(u.t, program, "install "+from+", or run .ci/install")
		}
		if err := os.Symlink(path, filepath.Join(u.root, "bin", program)); !os.IsExist(err) {
			testkit.Check(u.t, err)
		}
	}
}

func (u *user) setenv(entries ...string) { u.env = append(u.env, entries...) }

// write makes a file in the project, or in the home if path starts with ~/.
func (u *user) write(path, content string) string {
	u.t.Helper()
	return testkit.Write(u.t, u.abs(path), content)
}

func (u *user) read(path string) string {
	u.t.Helper()
	return testkit.Read(u.t, u.abs(path))
}

func (u *user) abs(path string) string {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		return filepath.Join(u.home, rest)
	}
	return filepath.Join(u.project, path)
}

func (u *user) command(program string, args ...string) *exec.Cmd {
	// A server has to last for the whole of the longest test, on a busy machine.
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	u.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.Env = u.project, append(slices.Clone(u.env), "PATH="+strings.Join(u.path, ":"))
	command.WaitDelay = time.Second
	return command
}

type result struct {
	stdout, stderr string
	status         int
}

func (u *user) finish(command *exec.Cmd) result {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		u.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// try runs a script under hutch run with flags.
func (u *user) try(script string, flags ...string) result {
	u.t.Helper()
	return u.finish(u.command(u.hutch, slices.Concat([]string{"run"}, flags, []string{"sh", "-ec", script})...))
}

func (u *user) succeeded(what string, r result) string {
	u.t.Helper()
	if r.status != 0 {
		u.t.Fatalf("%s\nended with status %d:\n%s%s", what, r.status, r.stdout, r.stderr)
	}
	return strings.TrimSpace(r.stdout)
}

// inside requires a script to succeed in a sandbox, and returns what it printed.
func (u *user) inside(script string, flags ...string) string {
	u.t.Helper()
	return u.succeeded(script, u.try(script, flags...))
}

// outside does the same on the host.
func (u *user) outside(script string) string {
	u.t.Helper()
	return u.succeeded(script, u.finish(u.command("/bin/sh", "-ec", script)))
}

// refused requires a script to fail in a sandbox that did start.
func (u *user) refused(script string, flags ...string) result {
	u.t.Helper()
	r := u.try(script, flags...)
	if r.status == 0 || r.status >= 125 && r.status <= 127 {
		u.t.Fatalf("%s\nshould be refused, but ended with status %d:\n%s%s", script, r.status, r.stdout, r.stderr)
	}
	return r
}

// session is a shell in a sandbox that stays up while the test changes things outside.
type session struct {
	t      *testing.T
	hutch  *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func (u *user) start(flags ...string) *session {
	u.t.Helper()
	s := &session{t: u.t, hutch: u.command(u.hutch, slices.Concat([]string{"run"}, flags, []string{"sh"})...)}
	var err error
	s.stdin, err = s.hutch.StdinPipe()
	testkit.Check(u.t, err)
	stdout, err := s.hutch.StdoutPipe()
	testkit.Check(u.t, err)
	s.stdout, s.hutch.Stderr = bufio.NewReader(stdout), &s.stderr
	testkit.Check(u.t, s.hutch.Start())
	u.t.Cleanup(func() { s.end() })
	if s.ask("echo up") != "up" {
		u.t.Fatalf("the sandbox did not start: %d %s", s.end(), &s.stderr)
	}
	return s
}

// ask runs a script in the session, and returns all that it printed.
func (s *session) ask(script string) string {
	_, _ = io.WriteString(s.stdin, "{ "+script+"\n} 2>&1; printf '\\0'\n")
	out, _ := s.stdout.ReadString(0)
	return strings.Trim(out, "\x00\n")
}

func (s *session) end() int {
	s.stdin.Close()
	_ = s.hutch.Wait()
	return s.hutch.ProcessState.ExitCode()
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.2000s, want %.2000s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
