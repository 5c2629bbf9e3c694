package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxImage is 5 MB in base64, which is the most that some models take.
	maxImage   = 3_750_000
	maxLine    = 2000
	maxScanned = 256 << 20
	maxDepth   = 5
)

type readInput struct {
	Path   string `json:"path"`
	Offset int    `json:"offset,omitempty" jsonschema:"the first line, from 1"`
	Limit  int    `json:"limit,omitempty" jsonschema:"how many lines (default 2000)"`
}

func (s *server) read(ctx context.Context, _ *sdk.CallToolRequest, in readInput) (*sdk.CallToolResult, error) {
	if in.Offset < 0 || in.Limit < 0 {
		return nil, refuse("for the end of a file, run tail", "offset and limit cannot be negative")
	}
	file, err := s.files.Open(ctx, in.Path, 0)
	if err != nil {
		if info, statErr := s.files.Stat(ctx, in.Path); statErr == nil && info.Type == "dir" {
			return nil, refuse("use list", "it is a folder")
		}
		return nil, err
	}
	defer file.Close()
	reader := bufio.NewReaderSize(file, 64<<10)
	head, err := reader.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	kind := http.DetectContentType(head)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		data, err := io.ReadAll(io.LimitReader(reader, maxImage+1))
		if len(data) > maxImage {
			return nil, refuse("make a smaller one with run_code", "the picture has over %d bytes", maxImage)
		}
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.ImageContent{Data: data, MIMEType: kind}}}, err
	}
	if bytes.IndexByte(head, 0) >= 0 {
		return nil, refuse("look into it with run_code", "it is a binary file (%s)", kind)
	}
	lines, err := numberLines(reader, max(in.Offset, 1), cmp.Or(in.Limit, 2000))
	return text(lines), err
}

func numberLines(reader *bufio.Reader, first, count int) (string, error) {
	var out strings.Builder
	scanned := 0
	for number := 1; ; number++ {
		piece, err := reader.ReadSlice('\n')
		line, size := string(piece[:min(len(piece), maxLine)]), len(piece)
		for errors.Is(err, bufio.ErrBufferFull) && scanned+size <= maxScanned {
			piece, err = reader.ReadSlice('\n')
			size += len(piece)
		}
		switch scanned += size; {
		case scanned > maxScanned:
			return "", refuse("use sed, head or tail in run_code", "read goes only through the first %d MiB of a file", maxScanned>>20)
		case err != nil && !errors.Is(err, io.EOF):
			return "", err
		case size == 0 && number == 1:
			return "[the file is empty]", nil
		case size == 0 && number <= first:
			return "", refuse("give a smaller offset", "the file has only %d lines", number-1)
		case size == 0:
			return out.String(), nil
		case number < first:
			continue
		case number-first >= count || out.Len()+len(line) > maxOutput:
			return fmt.Sprintf("%s[there is more: read on with offset %d]", &out, number), nil
		case size > maxLine:
			line += fmt.Sprintf("[%d more bytes in this line]", size-maxLine)
		}
		fmt.Fprintf(&out, "%d\t%s\n", number, strings.TrimSuffix(line, "\n"))
	}
}

type listInput struct {
	Path  string `json:"path,omitempty" jsonschema:"default: the workspace"`
	Depth int    `json:"depth,omitempty" jsonschema:"levels to go down, 1 (default) to 5"`
}

func (s *server) list(ctx context.Context, _ *sdk.CallToolRequest, in listInput) (*sdk.CallToolResult, error) {
	if in.Depth < 0 || in.Depth > maxDepth {
		return nil, refuse("to go deeper, run find", "depth must be from 1 to %d", maxDepth)
	}
	dir, err := s.files.Stat(ctx, cmp.Or(in.Path, "."))
	if err != nil {
		return nil, err
	}
	entries, err := s.files.List(ctx, dir.Path, max(in.Depth, 1))
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s has:\n", dir.Path)
	for _, entry := range entries {
		name := strings.TrimLeft(strings.TrimPrefix(entry.Path, dir.Path), `/\`)
		switch {
		case strings.Contains("/"+name, "/.git/"): // it would crowd the project out
		case entry.Link != "":
			fmt.Fprintf(&out, "%s -> %s\n", name, entry.Link)
		case entry.Type == "dir":
			fmt.Fprintf(&out, "%s/\n", name)
		default:
			fmt.Fprintf(&out, "%s (%d bytes)\n", name, entry.Size)
		}
	}
	if len(entries) == 0 {
		out.WriteString("[nothing]")
	}
	return s.show(ctx, out.String(), maxOutput)
}
