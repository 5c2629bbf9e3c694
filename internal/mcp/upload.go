package mcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const maxHostFile = 1 << 30

type uploadInput struct {
	Name     string `json:"name,omitempty" jsonschema:"the file's name"`
	Text     string `json:"text,omitempty"`
	Base64   string `json:"base64,omitempty"`
	HostPath string `json:"host_path,omitempty"`
}

func (s *server) describeUpload() string {
	from := "text or base64"
	if len(s.UploadFrom) > 0 {
		from = "text, base64, or an absolute host_path under " + strings.Join(s.folderNames(), " or ")
	}
	return "Bring in a file of the user's, given as " + from + ". Text under 100 KB is only returned; anything else is saved in _uploaded/."
}

func (s *server) upload(ctx context.Context, _ *sdk.CallToolRequest, in uploadInput) (*sdk.CallToolResult, error) {
	content, err := s.openUpload(ctx, in)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	uploaded, err := s.interpreter.Upload(ctx, cmp.Or(in.Name, filepath.Base(in.HostPath)), content)
	switch {
	case err != nil:
		return nil, err
	case uploaded.Inline:
		return s.show(ctx, "[not saved, since it is short text; use write if code needs it]\n"+uploaded.Text, maxContent)
	}
	return text(fmt.Sprintf("saved %d bytes as %s", uploaded.Size, uploaded.Path)), nil
}

func (s *server) openUpload(ctx context.Context, in uploadInput) (io.ReadCloser, error) {
	if min(len(in.Text), 1)+min(len(in.Base64), 1)+min(len(in.HostPath), 1) != 1 {
		return nil, refuse("for an empty file, use write", "it takes just one of text, base64 and host_path")
	}
	if in.HostPath != "" {
		if err := checkSize("host_path", in.HostPath, 4096, "give a file's path"); err != nil {
			return nil, err
		}
		file, err := s.openOnHost(ctx, in.HostPath)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err != nil || info.Size() > maxHostFile {
			file.Close()
			return nil, cmp.Or(err, refuse("the user can share it with --ro", "the file has over %d GiB", maxHostFile>>30))
		}
		return file, nil
	}
	if in.Name == "" {
		return nil, refuse("give one like data.csv", "name is missing")
	}
	decoded, err := base64.StdEncoding.DecodeString(in.Base64)
	if err != nil {
		return nil, refuse("use the standard alphabet, with padding and no data: prefix", "base64: %w", err)
	}
	content := in.Text + string(decoded)
	return io.NopCloser(strings.NewReader(content)), checkSize("the file", content, maxContent, "the user can name its folder with --upload-from")
}
