package api

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/wire"
)

// maxOutput bounds each stream of a command whose output comes back whole.
const maxOutput = 8 << 20

// Command is hutch.Exec.
type Command struct {
	Args    []string `json:"args" minItems:"1"`
	Dir     string   `json:"cwd,omitempty"`
	User    string   `json:"user,omitempty"`
	Env     []string `json:"env,omitempty" doc:"NAME=VALUE."`
	Secrets []string `json:"secrets,omitempty" doc:"NAME or NAME@HOST of the sandbox's own secrets, for stand-ins."`
	Reveal  []string `json:"reveal,omitempty"`
	Timeout float64  `json:"timeout,omitempty" minimum:"0" maximum:"31536000" doc:"In seconds."`
	Stdin   string   `json:"stdin,omitempty"`
	Restart bool     `json:"restart,omitempty" doc:"For a process: bring it back after it fails, and after a stop."`
}

// Ran is how a command ended, with its output as text.
type Ran struct {
	hutch.Result
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated" doc:"Only the first 8 MiB of each stream are kept."`
}

// Piece is some of a command's output, or at last how it ended.
type Piece struct {
	Stdout []byte        `json:"stdout,omitempty"`
	Stderr []byte        `json:"stderr,omitempty"`
	Result *hutch.Result `json:"result,omitempty"`
}

// Started is a process's id.
type Started struct {
	ID int `json:"id"`
}

type commandInput struct {
	Named
	Body Command
}

func seconds(count float64) time.Duration { return time.Duration(count * float64(time.Second)) }

func (a *api) checked(ctx context.Context, in *commandInput) (hutch.Exec, error) {
	c := in.Body
	exec := hutch.Exec{Args: c.Args, Dir: c.Dir, User: c.User, Env: c.Env, Secrets: c.Secrets, Reveal: c.Reveal, Timeout: seconds(c.Timeout), Restart: c.Restart}
	if c.Stdin != "" {
		exec.Stdin = strings.NewReader(c.Stdin)
	}
	return exec, a.In(ctx).Rules().CheckCommand(ctx, in.Name, c.Env, c.Secrets, c.Reveal...)
}

func (a *api) exec(ctx context.Context, in *commandInput, stdout, stderr io.Writer) (hutch.Result, error) {
	exec, err := a.checked(ctx, in)
	if err != nil {
		return hutch.Result{}, err
	}
	exec.Stdout, exec.Stderr = stdout, stderr
	result, err := a.For(ctx).Exec(ctx, in.Name, exec)
	if result.Status == hutch.StatusNotFound || result.Status == hutch.StatusNotExecutable {
		if err != nil {
			fmt.Fprintln(stderr, err) // as a shell would
		}
		return result, nil
	}
	return result, err
}

type bounded struct {
	bytes.Buffer
	truncated bool
}

func (b *bounded) Write(data []byte) (int, error) {
	kept := data[:min(len(data), maxOutput-b.Len())]
	b.Buffer.Write(kept)
	b.truncated = b.truncated || len(kept) < len(data)
	return len(data), nil
}

type writerFunc func([]byte) error

func (write writerFunc) Write(data []byte) (int, error) { return len(data), write(data) }

func (a *api) mountCommands() {
	answers(a, "POST"+sandbox+"/exec", "exec", "Run a command to its end. Hanging up ends it.", func(ctx context.Context, _ *hutch.Client, in *commandInput) (Ran, error) {
		var stdout, stderr bounded
		result, err := a.exec(ctx, in, &stdout, &stderr)
		return Ran{result, stdout.String(), stderr.String(), stdout.truncated || stderr.truncated}, err
	})
	streams(a, "POST"+sandbox+"/exec/stream", "execStream", "The same, with exact output as it comes.", func(ctx context.Context, in *commandInput, send func(Piece) error) error {
		result, err := a.exec(ctx, in,
			writerFunc(func(data []byte) error { return send(Piece{Stdout: data}) }), writerFunc(func(data []byte) error { return send(Piece{Stderr: data}) }))
		if err != nil {
			return err
		}
		return send(Piece{Result: &result})
	})
	answers(a, "POST"+sandbox+"/processes", "start", "Start a command that goes on by itself, with a terminal and a log.", func(ctx context.Context, c *hutch.Client, in *commandInput) (started Started, _ error) {
		exec, err := a.checked(ctx, in)
		if err == nil {
			started.ID, err = c.Start(ctx, in.Name, exec)
		}
		return started, err
	})
	answers(a, "GET"+sandbox+"/processes", "processes", "List its commands. It does not wake it.", func(ctx context.Context, c *hutch.Client, in *Named) ([]hutch.Process, error) {
		return list(c.Processes(ctx, in.Name))
	})
	acts(a, "DELETE"+sandbox+"/processes/{id}", "kill", "End a command and all that it started.", func(ctx context.Context, c *hutch.Client, in *struct {
		Named
		ID     int `path:"id" minimum:"1"`
		Signal int `query:"signal" minimum:"0" maximum:"64" doc:"Only send this signal."`
	}) error {
		if in.Signal != 0 {
			return c.Signal(ctx, in.Name, in.ID, syscall.Signal(in.Signal))
		}
		return c.Kill(ctx, in.Name, in.ID)
	})
	streams(a, "GET"+sandbox+"/logs", "logs", "Stream what its processes have printed.", func(ctx context.Context, in *struct {
		Named
		ID     int  `query:"id" doc:"One process's."`
		Follow bool `query:"follow"`
	}, send func(wire.Output) error) error {
		return sendAll(a.In(ctx).Client.Logs(ctx, in.Name, hutch.LogFilter{ID: in.ID, Follow: in.Follow}), func(o hutch.Output) error { return send(wire.Output(o)) })
	})
}
