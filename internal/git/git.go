// Package git runs the git program with none of the user's settings, and reads
// the few of its files that a start cannot afford to ask it for.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hint"
)

// maxOutput bounds what is kept of one command's output.
const maxOutput = 256 << 20

// Job is one program to run.
type Job struct {
	Args, Env      []string
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Runner is a place to run programs. It returns their exit status.
type Runner interface {
	Run(Job) (int, error)
}

// Local runs git on the host. It is only for a git directory that hutch made and no sandbox can write.
type Local struct {
	Ctx     context.Context
	Program string
}

// Run implements Runner.
func (l Local) Run(job Job) (int, error) {
	command := exec.CommandContext(l.Ctx, l.Program, job.Args[1:]...)
	command.Dir, command.Env = job.Dir, job.Env
	command.Stdin, command.Stdout, command.Stderr = job.Stdin, job.Stdout, job.Stderr
	command.SysProcAttr = ownGroup()
	err := command.Run()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

var (
	baseEnv = []string{
		"LC_ALL=C", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_NO_REPLACE_OBJECTS=1", "GIT_NO_LAZY_FETCH=1", "GIT_OPTIONAL_LOCKS=0", "GIT_PAGER=cat",
	}
	// baseOptions outrank a repository's own settings: nothing is run, fetched or recursed into.
	baseOptions = strings.Fields(`-c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.untrackedCache=false
		-c core.sparseCheckout=false -c core.filesRefLockTimeout=2000 -c core.packedRefsTimeout=2000 -c core.quotePath=false
		-c gc.auto=0 -c maintenance.auto=false -c protocol.allow=never -c submodule.recurse=false`)
)

// Git is git with an environment.
type Git struct {
	Runner Runner
	Env    []string
	Dir    string
}

// With adds to the environment.
func (g Git) With(env ...string) Git {
	g.Env = slices.Concat(g.Env, env)
	return g
}

// Setting returns the environment that gives git one more setting.
func Setting(key, value string) []string {
	return []string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=" + key, "GIT_CONFIG_VALUE_0=" + value}
}

// ExitError is a command that ran and failed.
type ExitError struct {
	Command, Stderr string
	Status          int
}

func (e *ExitError) Error() string {
	said := strings.Join(strings.Fields(e.Stderr), " ")
	if e.Status == 129 {
		said = "this needs git 2.38 or later"
	}
	return fmt.Sprintf("git %s: %s", e.Command, said)
}

// Exited reports whether err is git's own answer, as opposed to a failure to run it.
func Exited(err error) bool { return errors.As(err, new(*ExitError)) }

// Stream runs git with these streams, either of which may be nil.
func (g Git) Stream(in io.Reader, out io.Writer, args ...string) error {
	defer crash.Point()
	env := map[string]string{}
	for _, entry := range slices.Concat(baseEnv, g.Env) {
		name, _, _ := strings.Cut(entry, "=")
		env[name] = entry
	}
	stderr := &Bounded{Limit: 2 << 10, Silent: true}
	job := Job{Args: slices.Concat([]string{"git"}, baseOptions, args), Dir: g.Dir, Stdin: in, Stdout: out, Stderr: stderr}
	for _, entry := range env {
		job.Env = append(job.Env, entry)
	}
	status, err := g.Runner.Run(job)
	if err == nil && status != 0 {
		for len(args) > 2 && args[0] == "-c" {
			args = args[2:]
		}
		err = &ExitError{args[0], stderr.String(), status}
	}
	return err
}

// Feed gives git some input, and returns all of its output, even if it fails.
func (g Git) Feed(in string, args ...string) (string, error) {
	out := &Bounded{Limit: maxOutput}
	err := g.Stream(strings.NewReader(in), out, args...)
	if out.Overflowed {
		err = hint.Because(hint.TooLarge, fmt.Errorf("git %s printed over %d MiB", args[0], maxOutput>>20), "look at the files themselves")
	}
	return out.String(), err
}

// Text returns git's output without its last newline.
func (g Git) Text(args ...string) (string, error) {
	out, err := g.Feed("", args...)
	return strings.TrimSuffix(out, "\n"), err
}

// IsAncestor reports whether commit a is b, or comes before it.
func (g Git) IsAncestor(a, b string) bool {
	_, err := g.Text("merge-base", "--is-ancestor", a, b)
	return err == nil
}

// Bounded keeps up to Limit bytes, or passes them on if To is set.
type Bounded struct {
	Limit int64
	To    io.Writer
	// Silent drops the excess. Otherwise writing it fails.
	Silent     bool
	Overflowed bool
	kept       bytes.Buffer
}

func (b *Bounded) Write(data []byte) (int, error) {
	to := b.To
	if to == nil {
		to = &b.kept
	}
	n, err := to.Write(data[:min(int64(len(data)), b.Limit)])
	if b.Limit -= int64(n); err != nil || n == len(data) {
		return n, err
	}
	if b.Overflowed = true; b.Silent {
		return len(data), nil
	}
	return n, io.ErrClosedPipe
}

func (b *Bounded) String() string { return b.kept.String() }

// Fields splits output that -z made.
func Fields(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}
