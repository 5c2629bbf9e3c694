package lasting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/job"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/store"
)

// Command is one to run in a sandbox. Package hutch documents the fields.
type Command struct {
	Args                 []string
	Dir, User            string
	Env, Secrets, Reveal []string
	Timeout              time.Duration
	Restart              bool
	Stdin                io.Reader
	Stdout, Stderr       io.Writer
	Foreground           bool
}

// terminalVariables describe the caller's terminal, which need not be the creator's.
var terminalVariables = []string{"TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"}

func (c Command) request(op control.Op) (control.Request, error) {
	if c.Timeout < 0 {
		return control.Request{}, hint.Wrap(errors.New("the timeout is negative"), "write it like 90s or 15m")
	}
	var env []string
	if c.Foreground && (console.IsTerminal(c.Stdin) || console.IsTerminal(c.Stdout)) {
		env = terminalVariables
	}
	process := &store.Process{Args: link.Bytes(c.Args), Dir: []byte(c.Dir), Secrets: c.Secrets, Reveal: c.Reveal, Timeout: c.Timeout, Restart: c.Restart}
	for _, entry := range slices.Concat(env, c.Env) {
		name, _, hasValue := strings.Cut(entry, "=")
		if name == "" || strings.ContainsAny(name, " \t\n") || strings.ContainsRune(entry, 0) {
			return control.Request{}, hint.Wrap(errors.New("-e needs a variable's name"), "write -e NAME=VALUE, or -e NAME to pass yours")
		}
		if hasValue {
			process.Env = append(process.Env, []byte(entry))
		} else if value, set := os.LookupEnv(name); set {
			process.Env = append(process.Env, []byte(name+"="+value))
		}
	}
	return control.Request{Op: op, Process: process, User: c.User, Link: &link.Exec{}}, nil
}

// Start runs a command that goes on by itself, and returns its id.
func (s Sandbox) Start(ctx context.Context, command Command) (id int, err error) {
	request, err := command.request(control.OpStart)
	var started control.Started
	if err == nil {
		err = s.Do(ctx, request, &started)
	}
	if started.Exit.Failure != "" {
		err = &keeper.StartError{Reason: started.Exit.Failure, Status: started.Exit.Status}
	}
	return started.ID, err
}

// Exec runs a command to its end. If ctx ends first, so does all that the command started.
func (s Sandbox) Exec(ctx context.Context, command Command) (keeper.Result, error) {
	if command.Restart {
		return keeper.Result{}, hint.Wrap(errors.New("only a detached command can be restarted"), "add -d")
	}
	request, err := command.request(control.OpExec)
	if err != nil {
		return keeper.Result{}, err
	}
	return s.stream(ctx, request, command, nil)
}

var errLeft = errors.New("left")

// Attach joins the terminal of a detached process, or with the id 0 that of the sandbox's shell, until it ends or is left.
func (s Sandbox) Attach(ctx context.Context, id int, streams Command) (result keeper.Result, left bool, err error) {
	request, err := Command{Stdin: streams.Stdin, Stdout: streams.Stdout, Foreground: streams.Foreground}.request(control.OpAttach)
	if err != nil {
		return result, false, err
	}
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	request.ID = id
	if result, err = s.stream(ctx, request, streams, func() { leave(errLeft) }); errors.Is(err, errLeft) {
		return result, true, nil
	}
	return result, false, err
}

func (s Sandbox) stream(ctx context.Context, request control.Request, command Command, leave func()) (result keeper.Result, err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	result.Name = s.Name
	var notices []string
	var ending control.Ending
	streams := job.Streams{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr, Leave: leave}
	streams.Saw = func(frame link.Frame) {
		switch frame.Type {
		case control.TypeNotice:
			notices = append(notices, string(frame.Payload))
		case control.TypeAlert:
			s.Notify(string(frame.Payload))
		case control.TypeResult:
			_ = frame.Decode(&ending)
		}
	}
	var told []string
	// Once the terminal is the user's again.
	defer func() {
		for _, notice := range told {
			s.Notify(notice)
		}
	}()
	if command.Foreground {
		streams.Console = console.Open(command.Stdin, command.Stdout, command.Stderr, abort)
		defer streams.Console.Close()
	}
	streams.Describe(request.Link)
	c, err := s.open(ctx, s.Spec, request, nil)
	if early := new(console.Interrupted); errors.As(err, early) {
		result.Status = 128 + int(early.Signal)
		return result, nil
	}
	if err != nil {
		return result, err
	}
	defer c.Close()
	j := job.Start(c.Channel, streams)
	select {
	case <-j.Ended:
	case <-ctx.Done():
		c.Close()
		j.Await(time.Second)
		return result, context.Cause(ctx)
	}
	told, result.Status, result.Ending = notices, j.Exit.Status, ending
	result.Interrupted = leave == nil && streams.Console != nil && streams.Console.SawCtrlC() && j.Exit.Signaled && j.Exit.Status == 128+int(syscall.SIGINT)
	switch {
	case j.Err != nil && s.Tunnel != nil:
		return result, hint.Wrap(errors.New("the connection to the server broke, which ends the command"), "run it again once the server is back; one that is started with -d outlasts this")
	case j.Err != nil:
		return result, hint.Wrap(fmt.Errorf("the connection to the keeper of %q broke", s.Name), "if it was killed, the next command starts the sandbox again, with its files")
	case strings.HasPrefix(ending.Failure, "enter "):
		return result, hint.Wrap(errors.New(ending.Failure), "start the command in a folder that the sandbox has")
	case ending.Failure != "":
		return result, errors.New(ending.Failure)
	case j.Exit.Failure != "":
		return result, &keeper.StartError{Reason: j.Exit.Failure, Status: j.Exit.Status}
	}
	return result, j.LostOutput
}
