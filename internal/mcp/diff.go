package mcp

import (
	"context"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
)

const nothingChanged = "nothing has changed in the copy"

func (s *server) changes(ctx context.Context) (hutch.Diff, error) {
	stats, err := s.client.Stats(ctx, s.Sandbox)
	if err == nil && stats.Workspace != "copy" {
		err = refuse("there is nothing to merge; in a repository, run `git diff`", "the workspace is %s, not a copy", stats.Workspace)
	}
	if err != nil {
		return hutch.Diff{}, err
	}
	d, err := s.client.Diff(ctx, s.Sandbox)
	// A stopped sandbox has no copy from a merge until its next start.
	if reason, _ := hutch.Reason(err); reason == hutch.ReasonNotFound {
		err = nil
	}
	return d, err
}

func isEmpty(d hutch.Diff) bool {
	return len(d.Files)+len(d.Commits)+len(d.Flags)+len(d.Notices) == 0
}

// summary gives each change a line, the flagged ones first. spell is for the sandbox's own words.
func summary(d hutch.Diff, spell func(string) string) (lines []string) {
	for _, flag := range d.Flags {
		lines = append(lines, fmt.Sprintf("FLAGGED %s: %s", spell(flag.Path), spell(flag.Why)))
	}
	for _, notice := range d.Notices {
		lines = append(lines, "note: "+spell(notice))
	}
	for _, commit := range d.Commits {
		lines = append(lines, fmt.Sprintf("commit %.10s on %s: %s", commit.ID, spell(commit.Ref), spell(commit.Subject)))
	}
	for _, file := range d.Files {
		name, size := spell(file.Path), fmt.Sprintf("+%d -%d", file.Added, file.Removed)
		if file.OldPath != "" {
			name = spell(file.OldPath) + " to " + name
		}
		if file.Binary {
			size = "binary"
		}
		lines = append(lines, fmt.Sprintf("%s %s (%s)", file.Status, name, size))
	}
	return lines
}

type diffInput struct {
	Summary bool `json:"summary,omitempty" jsonschema:"leave the patch out"`
}

func (s *server) diff(ctx context.Context, _ *sdk.CallToolRequest, in diffInput) (*sdk.CallToolResult, error) {
	d, err := s.changes(ctx)
	if err != nil || isEmpty(d) {
		return text(nothingChanged), err
	}
	// Unquoted, since a secret in another spelling would not be masked.
	out := strings.Join(summary(d, func(words string) string { return words }), "\n")
	if !in.Summary {
		out += "\n\n" + d.Patch
	}
	return s.show(ctx, out, maxOutput)
}
