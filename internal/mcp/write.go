package mcp

import (
	"context"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch"
)

type writeInput struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func (s *server) write(ctx context.Context, _ *sdk.CallToolRequest, in writeInput) (*sdk.CallToolResult, error) {
	if err := checkSize("content", in.Content, maxContent, "make the file with run_code"); err != nil {
		return nil, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	_, err := s.files.Write(ctx, in.Path, strings.NewReader(in.Content), hutch.WriteOptions{})
	return text(fmt.Sprintf("wrote %d bytes to %s", len(in.Content), in.Path)), err
}

type editInput struct {
	Path    string `json:"path"`
	OldText string `json:"old_text"`
	NewText string `json:"new_text"`
	All     bool   `json:"all,omitempty" jsonschema:"replace every match"`
}

func (s *server) edit(ctx context.Context, _ *sdk.CallToolRequest, in editInput) (*sdk.CallToolResult, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	before, err := s.readUpTo(ctx, in.Path, maxContent+1)
	if err != nil {
		return nil, err
	}
	if len(before) > maxContent {
		return nil, refuse("change it with run_code", "the file has over %d MiB", maxContent>>20)
	}
	after, count, err := replace(before, in)
	if err != nil {
		return nil, err
	}
	if s.isMasked(ctx, in.Path, before) {
		return nil, refuse("change it with run_code", "the file holds a secret, which an edit would turn into stars")
	}
	// Half a file is worse than an edit that ends after it was cancelled.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, err = s.files.Write(ctx, in.Path, strings.NewReader(after), hutch.WriteOptions{})
	return text(fmt.Sprintf("replaced %d in %s", count, in.Path)), err
}

func replace(before string, in editInput) (after string, count int, err error) {
	old, fresh := in.OldText, in.NewText
	// Models write \n, whatever the file has.
	if lines := strings.Count(before, "\n"); lines > 0 && lines == strings.Count(before, "\r\n") {
		crlf := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		old, fresh = crlf.Replace(old), crlf.Replace(fresh)
	}
	switch count = strings.Count(before, old); {
	case old == "":
		err = refuse("write replaces a whole file", "old_text is empty")
	case count == 0:
		err = refuse("read the file again, and copy the text with its spaces but without line numbers", "old_text is not in the file")
	case !in.All && strings.Index(before, old) != strings.LastIndex(before, old):
		err = refuse("add the lines around it, or set all", "old_text is in the file %d times", max(count, 2))
	case int64(len(before))+int64(count)*int64(len(fresh)-len(old)) > maxContent:
		err = refuse("change it with run_code", "the file would have over %d MiB", maxContent>>20)
	default:
		after = strings.ReplaceAll(before, old, fresh)
	}
	return after, count, err
}

// isMasked tells the stars of a masked secret from a file's own, which only the sandbox can do.
func (s *server) isMasked(ctx context.Context, path, content string) bool {
	if !strings.Contains(content, "******") {
		return false
	}
	info, err := s.files.Stat(ctx, path)
	if err != nil {
		return true
	}
	result, err := s.client.Exec(ctx, s.Sandbox, hutch.Exec{Args: []string{"cmp", "-s", "-", info.Path}, Stdin: strings.NewReader(content)})
	if err != nil || result.Status > 1 {
		return s.mayHoldSecrets(ctx)
	}
	return result.Status == 1
}
