package mcp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
)

const maxCommand = 64 << 10

type startInput struct {
	Command string   `json:"command" jsonschema:"for sh -c"`
	Dir     string   `json:"cwd,omitempty"`
	Secrets []string `json:"secrets,omitempty" jsonschema:"names of granted secrets, to have as variables"`
}

func (s *server) startProcess(ctx context.Context, _ *sdk.CallToolRequest, in startInput) (*sdk.CallToolResult, error) {
	if strings.TrimSpace(in.Command) == "" {
		return nil, refuse("give one like `npm run dev`", "command is empty")
	}
	secrets, err := s.borrow(ctx, in.Secrets)
	if err = cmp.Or(err, checkSize("command", in.Command, maxCommand, "write it to a file, and run that"), checkSize("cwd", in.Dir, 4096, "give a folder")); err != nil {
		return nil, err
	}
	id, err := s.client.Start(ctx, s.Sandbox, hutch.Exec{Args: []string{"sh", "-c", in.Command}, Dir: in.Dir, Secrets: secrets})
	if err != nil {
		return nil, err
	}
	outcome := fmt.Sprintf("started process %d", id)
	time.Sleep(100 * time.Millisecond) // enough for a mistyped command to fail
	if p, err := s.process(ctx, id); err == nil && p.State == "exited" {
		outcome += fmt.Sprintf(", but it has already exited with status %d; process_logs has its output", p.Status)
	}
	return text(outcome), nil
}

// processes leaves out the interpreters, the services, and what a call is waiting for.
func (s *server) processes(ctx context.Context) ([]hutch.Process, error) {
	all, err := s.client.Processes(ctx, s.Sandbox)
	return slices.DeleteFunc(all, func(p hutch.Process) bool { return p.Label+p.Service != "" || !p.Detached }), err
}

func (s *server) process(ctx context.Context, id int) (hutch.Process, error) {
	all, err := s.processes(ctx)
	if i := slices.IndexFunc(all, func(p hutch.Process) bool { return p.ID == id }); i >= 0 {
		return all[i], nil
	}
	return hutch.Process{}, cmp.Or(err, refuse("process_list has the ids", "there is no background process %d", id))
}

func describeProcess(p hutch.Process) string {
	state := p.State
	if state == "exited" {
		state = strings.TrimSpace(fmt.Sprintf("exited with status %d %s", p.Status, p.Reason))
	} else if p.NeedsYou {
		state += ", and seems to wait for input"
	}
	return fmt.Sprintf("process %d, %s: %.200q\n", p.ID, state, strings.TrimPrefix(strings.Join(p.Args, " "), "sh -c "))
}

func (s *server) listProcesses(ctx context.Context, _ *sdk.CallToolRequest, _ struct{}) (*sdk.CallToolResult, error) {
	all, err := s.processes(ctx)
	var out strings.Builder
	for _, p := range all {
		out.WriteString(describeProcess(p))
	}
	return text(clip(cmp.Or(out.String(), "there are none"), maxOutput, "")), err
}

type logsInput struct {
	ID    int `json:"id"`
	Lines int `json:"lines,omitempty" jsonschema:"how many of the last lines (default 100)"`
}

func (s *server) processLogs(ctx context.Context, _ *sdk.CallToolRequest, in logsInput) (*sdk.CallToolResult, error) {
	p, err := s.process(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	if in.Lines < 0 {
		return nil, refuse("leave it out for the last 100", "lines cannot be negative")
	}
	var log strings.Builder
	for output, err := range s.client.Logs(ctx, s.Sandbox, hutch.LogFilter{ID: in.ID}) {
		if err != nil {
			return nil, err
		}
		log.Write(output.Data)
	}
	lines, head := slices.Collect(strings.Lines(strings.ReplaceAll(log.String(), "\r\n", "\n"))), describeProcess(p)
	if earlier := len(lines) - cmp.Or(in.Lines, 100); earlier > 0 {
		lines, head = lines[earlier:], fmt.Sprintf("%s[%d earlier lines]\n", head, earlier)
	}
	return s.show(ctx, head+strings.Join(lines, ""), maxOutput)
}

type killInput struct {
	ID int `json:"id"`
}

func (s *server) killProcess(ctx context.Context, _ *sdk.CallToolRequest, in killInput) (*sdk.CallToolResult, error) {
	p, err := s.process(ctx, in.ID)
	if err == nil && p.State != "exited" {
		err = s.client.Kill(ctx, s.Sandbox, in.ID)
	}
	return text(fmt.Sprintf("process %d has ended", in.ID)), err
}
