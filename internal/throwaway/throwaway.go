// Package throwaway runs a command on a hutchd, in a sandbox that has no project and no credential, and that is removed with all it holds.
package throwaway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
)

const (
	// MaxOutput is how much of the end of each stream is kept.
	MaxOutput = 1 << 20
	// UsualTimeout is for a policy that has none.
	UsualTimeout = 300 * time.Second
)

// ErrNoServer means that none is configured.
var ErrNoServer = errors.New("no server is named")

// Open returns a client of the server for tasks. That has variables of its own, so that the other sandboxes can stay on this machine.
func Open(options hutch.Options) (*hutch.Client, error) {
	if options.Server, options.Token = os.Getenv("HUTCH_TASK_SERVER"), os.Getenv("HUTCH_TASK_TOKEN"); options.Server == "" {
		options.Server, options.Token = os.Getenv("HUTCH_SERVER"), ""
	} else if options.Token == "" {
		return nil, hint.Wrap(errors.New("HUTCH_TASK_SERVER is set, and HUTCH_TASK_TOKEN is not"), "set it to an API key of that server's")
	}
	if options.Server == "" {
		return nil, hint.Wrap(ErrNoServer, "set HUTCH_TASK_SERVER and HUTCH_TASK_TOKEN to what `hutchd` prints; here, `hutch run --workspace private` does the same")
	}
	return hutch.Open(options)
}

// Outcome is how a command ended.
type Outcome struct {
	Status   int    `json:"status"`
	TimedOut bool   `json:"timed_out"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	// Truncated means that a stream's beginning is left out.
	Truncated bool `json:"truncated"`
}

// Run takes from p only what gives no file and no secret.
func Run(ctx context.Context, server *hutch.Client, p hutch.Policy, args []string, stdin io.Reader) (Outcome, error) {
	p = hutch.Policy{
		Workspace: "private", NoSecrets: true, Timeout: cmp.Or(p.Timeout, UsualTimeout), Backend: p.Backend, Isolation: p.Isolation, User: p.User, Env: p.Env,
		Net: p.Net, Allow: p.Allow, Deny: p.Deny, NoPresets: p.NoPresets, CPUs: p.CPUs, Memory: p.Memory, Disk: p.Disk, Pids: p.Pids,
	}
	stdout, stderr := &engine.Tail{Most: MaxOutput + 1}, &engine.Tail{Most: MaxOutput + 1}
	result, err := server.Run(ctx, p, hutch.Command{Args: args, Stdin: stdin, Stdout: stdout, Stderr: stderr})
	outcome := Outcome{Status: result.Status, TimedOut: result.TimedOut}
	for into, tail := range map[*string]*engine.Tail{&outcome.Stdout: stdout, &outcome.Stderr: stderr} {
		if *into = string(tail.Bytes()); len(*into) > MaxOutput {
			*into, outcome.Truncated = (*into)[1:], true
		}
	}
	return outcome, err
}
