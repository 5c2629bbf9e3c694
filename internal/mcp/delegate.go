package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/pelletier/go-toml/v2"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/throwaway"
)

const maxScript = 100 << 10

type delegateInput struct {
	Tasks []delegated `json:"tasks" toml:"task"`
}

type delegated struct {
	ID      string   `json:"id,omitempty" toml:"id,omitempty"`
	Command string   `json:"command" toml:"command" jsonschema:"a shell script"`
	Needs   []string `json:"needs,omitempty" toml:"needs,omitempty" jsonschema:"ids whose work it builds on; their stdout is in $HUTCH_OUTPUTS/ID"`
	Check   string   `json:"check,omitempty" toml:"check,omitempty" jsonschema:"a shell script that must pass, or else the command runs twice more with $HUTCH_FEEDBACK"`
}

// delegate uses a process of its own, which takes on the sandbox's environment.
func (s *server) delegate(ctx context.Context, _ *sdk.CallToolRequest, in delegateInput) (*sdk.CallToolResult, error) {
	tasks, err := toml.Marshal(in)
	if err = cmp.Or(err, s.client.Wake(ctx, s.Sandbox)); err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, s.Program, "delegate", "--local", "--", s.Sandbox)
	command.Stdin, command.WaitDelay = bytes.NewReader(tasks), 30*time.Second
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	report, failure := command.CombinedOutput()
	if failure != nil && !errors.As(failure, new(*exec.ExitError)) {
		return nil, failure
	}
	result, err := s.show(ctx, string(report), maxOutput)
	if err == nil {
		result.IsError = failure != nil
	}
	return result, err
}

type remoteInput struct {
	Command string  `json:"command" jsonschema:"a shell script"`
	Stdin   string  `json:"stdin,omitempty"`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds (default 300, at most 3600)"`
}

// remoteTask has no network, since the server's could be wider than this sandbox's.
func (s *server) remoteTask(ctx context.Context, _ *sdk.CallToolRequest, in remoteInput) (*sdk.CallToolResult, error) {
	if in.Timeout < 0 || in.Timeout > maxTimeout {
		return nil, refuse("split the work", "timeout must be above 0, and at most %d", maxTimeout)
	}
	if err := cmp.Or(checkSize("command", in.Command, maxScript, "give the data as stdin"), checkSize("stdin", in.Stdin, maxCode, "split the work")); err != nil {
		return nil, err
	}
	asked := hutch.Policy{Net: "off", Timeout: time.Duration(in.Timeout * float64(time.Second))}
	outcome, err := throwaway.Run(ctx, s.Tasks, asked, []string{"sh", "-c", in.Command}, strings.NewReader(in.Stdin))
	if err != nil {
		return nil, err
	}
	told := outcome.Stdout + outcome.Stderr
	if outcome.TimedOut {
		told += "\n[it timed out]"
	} else if outcome.Status != 0 || told == "" {
		told += fmt.Sprintf("\n[status %d]", outcome.Status)
	}
	result := text(clip(told, maxOutput, ""))
	result.IsError = outcome.Status != 0
	return result, nil
}
