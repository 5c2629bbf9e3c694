package hutch

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/snapshot"
)

// Exit statuses that are not the command's own. One that a signal ended has 128 plus its number.
const (
	StatusTimeout       = 124
	StatusFailed        = 125 // hutch itself failed
	StatusNotExecutable = 126
	StatusNotFound      = 127
)

// Command is what to run, and how it is connected.
type Command struct {
	// Args holds the program and its arguments. With none, the user's shell runs.
	Args []string
	// Name names the sandbox, and the work that it leaves. The default is a new one.
	Name string
	// Stdin may be read ahead of the command, and one read may outlast Run. Nil is empty.
	Stdin io.Reader
	// Stdout and Stderr are discarded if nil.
	Stdout, Stderr io.Writer
	// Foreground makes the command stand in for this process: it gets its
	// signals, and a terminal for each stream above that is one.
	Foreground bool
	// Notify, if set, stands in for that of the Client's Options.
	Notify func(notice string)
	// Report (--report) asks for the Result's, which takes a look at every file of the workspace before and after.
	Report bool
}

// Result is how a command ended.
type Result struct {
	Name string `json:"name"`
	// Status is the command's exit status, or one of the Status constants.
	Status   int  `json:"status"`
	TimedOut bool `json:"timed_out"`
	// Limit names the one that made the command fail: "memory", "pids", "disk", "cpu-time" or "file-size".
	Limit string `json:"limit,omitempty"`
	// Interrupted means that the user ended a Foreground command with Ctrl-C.
	Interrupted bool `json:"interrupted"`
	// Refusals holds the last 100 distinct things that the gate refused.
	Refusals []Refusal `json:"refusals"`
	// Flags single out what a live run changed that the host may run or leak.
	Flags []Flag `json:"flags"`
	// Waiting means that work is kept under Name, for Diff, Merge or Discard.
	Waiting bool `json:"waiting"`
	// Report is nil unless the Command asked for it, and started.
	*Report
}

// Report is what a run changed and took.
type Report struct {
	Started time.Time `json:"started"`
	// Changes are the workspace's files, ignored ones too, whose size, mode or time has changed.
	Changes []Change `json:"changes"`
	Usage   Usage    `json:"usage"`
}

// Change is a file that was "added", "modified" or "deleted".
type Change struct {
	Path   string `json:"path"`
	Status string `json:"status"`
}

// Usage is what a run took.
type Usage struct {
	Seconds    float64 `json:"seconds"`
	CPUSeconds float64 `json:"cpu_seconds"`
	// PeakRSS is the most memory, in bytes, of one process, or of all at one of the looks that are taken each second.
	PeakRSS int64 `json:"peak_rss"`
	// Disk is what counted against that limit at the end.
	Disk int64 `json:"disk"`
}

// Refusal counts the refusals of one host, request, ref or file by one rule. The fields are as in Event.
type Refusal struct {
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Rule   string `json:"rule"`
	Reason string `json:"reason"`
	// Remedy is the change of flags that would allow it, if one would.
	Remedy string `json:"remedy,omitempty"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	Count  int    `json:"count"`
}

// Run runs one command in a new sandbox, and returns when nothing in it runs any more.
//
// A command that fails is no error: see Result.Status. An error means that the
// command could not start, or that hutch had to stop it, as it does when ctx
// ends. The Result is filled in either way.
func (c *Client) Run(ctx context.Context, p Policy, command Command) (Result, error) {
	if command.Notify == nil {
		command.Notify = c.notify
	}
	if c.server != nil {
		return c.runThere(ctx, p, command)
	}
	ended, err := keeper.Run(ctx, c.host, policy.Policy(p), keeper.Command{
		Args: command.Args, Name: command.Name, Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr,
		Foreground: command.Foreground, Notify: command.Notify, Report: command.Report,
	})
	return newResult(ended, command.Args, err)
}

func newResult(ended keeper.Result, args []string, err error) (Result, error) {
	result := Result{
		Name: ended.Name, Status: ended.Status, TimedOut: ended.TimedOut, Limit: ended.Limit, Interrupted: ended.Interrupted,
		Flags: flags(ended.Flags), Waiting: ended.Waiting,
		Refusals: convert(ended.Refusals, func(r control.Refusal) Refusal { return Refusal(r) }),
	}
	if r := ended.Report; r != nil {
		changes := convert(r.Changes, func(d snapshot.Difference) Change { return Change(d) })
		result.Report = &Report{r.Started, changes, Usage{r.Seconds, r.CPUSeconds, r.PeakRSS, r.Disk}}
	}
	if err != nil && !errors.As(err, new(*keeper.StartError)) {
		result.Status = StatusFailed
	}
	return result, adviseOnStart(err, args)
}

func adviseOnStart(err error, args []string) error {
	switch {
	case !errors.As(err, new(*keeper.StartError)):
		return err
	case len(args) > 0 && strings.ContainsAny(args[0], " ="):
		return hint.Wrap(err, "no shell reads the command: leave its words unquoted, and set variables with -e NAME=VALUE")
	case errors.Is(err, exec.ErrNotFound):
		return hint.Wrap(err, "check its name; a program that is neither on PATH nor in the project needs its full path, or --ro")
	}
	return hint.Wrap(err, "check that it is a program, and that chmod +x was run on it")
}
