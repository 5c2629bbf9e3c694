package code

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

const (
	inlineLimit = 100_000
	uploadDir   = "_uploaded"
)

// Uploaded is a file's Text if it is Inline, or else its Path in the sandbox.
type Uploaded struct {
	Inline bool   `json:"inline"`
	Text   string `json:"text,omitempty"`
	Path   string `json:"path,omitempty"`
	Size   int64  `json:"size"`
}

// Upload returns text under 100 KB as it is, for a model's context. Anything else goes to a new file
// in the workspace's _uploaded folder, under the last part of name, numbered if that is taken.
func (i *Interpreter) Upload(ctx context.Context, name string, content io.Reader) (Uploaded, error) {
	head, err := io.ReadAll(io.LimitReader(content, inlineLimit))
	if err != nil {
		return Uploaded{}, fmt.Errorf("read the upload: %w", err)
	}
	if len(head) < inlineLimit && utf8.Valid(head) && bytes.IndexByte(head, 0) < 0 {
		return Uploaded{Inline: true, Text: string(head), Size: int64(len(head))}, nil
	}
	files := i.client.Files(i.sandbox)
	if dir, err := files.Stat(ctx, uploadDir); err == nil && (dir.Link != "" || dir.Type != "dir") {
		return Uploaded{}, hint.Because(hint.WrongType, fmt.Errorf("%s is not a folder", uploadDir), "remove or rename it in the sandbox")
	}
	// The content can be read only once, so an empty file takes the name first.
	place, err := reserve(ctx, files, fileName(name))
	if err != nil {
		return Uploaded{}, err
	}
	info, err := files.Write(ctx, place, io.MultiReader(bytes.NewReader(head), content), hutch.WriteOptions{})
	if err != nil {
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
		defer cancel()
		_ = files.Remove(cleanUp, place)
		return Uploaded{}, err
	}
	return Uploaded{Path: info.Path, Size: info.Size}, nil
}

func reserve(ctx context.Context, files hutch.Files, name string) (place string, err error) {
	const numbered = 20
	extension := path.Ext(name)
	for try := 1; try <= numbered+1; try++ {
		suffix := ""
		if try > numbered {
			suffix = "-" + strings.ToLower(rand.Text()[:10])
		} else if try > 1 {
			suffix = fmt.Sprint("-", try)
		}
		place = path.Join(uploadDir, strings.TrimSuffix(name, extension)+suffix+extension)
		if _, err = files.Write(ctx, place, nil, hutch.WriteOptions{Exclusive: true}); !hint.Is(err, hint.PathExists) {
			break
		}
	}
	return place, err
}

// fileName makes one harmless part of a path. With no dot first, it cannot be .git, or a tool's settings.
func fileName(name string) string {
	const longest = 200
	name = strings.Map(func(r rune) rune {
		if r == utf8.RuneError || !unicode.IsPrint(r) || strings.ContainsRune(`:*?"<>|`, r) {
			return '_'
		}
		return r
	}, name[strings.LastIndexAny(name, `/\`)+1:])
	// The end has the extension.
	name = strings.ToValidUTF8(name[max(0, len(name)-longest):], "")
	if name = strings.TrimRight(strings.TrimLeft(name, ".- "), ". "); name == "" {
		return "upload"
	}
	return name
}
