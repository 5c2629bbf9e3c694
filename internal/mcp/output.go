package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/secret"
)

const (
	// maxOutput is what one result may take of a model's context.
	maxOutput = 30_000
	maxKept   = 20
	outputDir = "~/.cache/hutch/mcp/"
)

// clip keeps the head and the tail of a long text.
func clip(content string, most int, file string) string {
	if len(content) <= most {
		return content
	}
	if file != "" {
		file = "; all of it is in " + file
	}
	return fmt.Sprintf("%s\n[%d bytes left out%s]\n%s", content[:most/2], len(content)-most, file, content[len(content)-most/2:])
}

// show makes a result of text that may hold a revealed secret, or be long.
//
// Only the keeper knows the values. It masks files as they are read, but not names or diffs, so the text goes through a file.
func (s *server) show(ctx context.Context, content string, most int) (*sdk.CallToolResult, error) {
	path := outputDir + strings.ToLower(rand.Text()[:10]) + ".txt"
	content = content[:min(len(content), maxContent+margin)]
	_, err := s.files.Write(ctx, path, strings.NewReader(content), hutch.WriteOptions{})
	var masked string
	if err == nil {
		masked, err = s.readUpTo(ctx, path, maxContent)
	}
	if err != nil || len(masked) <= most {
		_ = s.files.Remove(context.WithoutCancel(ctx), path) // or else it goes with the sandbox
	} else {
		s.keep(ctx, path)
	}
	switch {
	case err != nil && s.mayHoldSecrets(ctx):
		return nil, fmt.Errorf("mask secrets in the result: %w", err)
	case err != nil: // a full disk must not keep a model from finding what fills it
		return text(clip(content, most, "")), nil
	case len(content) > maxContent:
		masked += "\n[it goes on, but only the first 16 MiB are kept]"
	}
	return text(clip(masked, most, path)), nil
}

// margin is written beyond what is read back, so that no cut leaves the first part of a secret unmasked.
const margin = 4 * secret.MaxFile

func (s *server) readUpTo(ctx context.Context, path string, most int64) (string, error) {
	file, err := s.files.Open(ctx, path, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, most))
	return string(data), err
}

// keep lets a file of output stay, in the place of the oldest.
func (s *server) keep(ctx context.Context, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept = append(s.kept, path); len(s.kept) > maxKept {
		_ = s.files.Remove(ctx, s.kept[0])
		s.kept = s.kept[1:]
	}
}

func (s *server) mayHoldSecrets(ctx context.Context) bool {
	e, err := s.client.ExplainSandbox(ctx, s.Sandbox)
	return err != nil || slices.ContainsFunc(e.Settings, func(setting hutch.Setting) bool { return setting.Key == "reveal" })
}
