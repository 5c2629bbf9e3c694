package mcp

import (
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch/hutch/code"
)

func TestUploadedContentIsBounded(t *testing.T) {
	for size, fits := range map[int]bool{maxContent: true, maxContent + 1: false, 10 * maxContent: false} {
		if _, err := new(server).openUpload(t.Context(), uploadInput{Name: "x", Text: strings.Repeat("x", size)}); (err == nil) != fits {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func TestReplace(t *testing.T) {
	for _, c := range []struct {
		before string
		in     editInput
		want   string
	}{
		{"a b a", editInput{OldText: "a", NewText: "c", All: true}, "c b c"},
		{"aaa", editInput{OldText: "aa"}, "2 times"},
		{"a", editInput{NewText: "b", All: true}, "is empty"},
		{"a\r\nb\n", editInput{OldText: "b\n", NewText: "c\n"}, "a\r\nc\n"},
		{strings.Repeat("a", 1<<20), editInput{OldText: "a", NewText: strings.Repeat("b", 1<<20), All: true}, "over 16 MiB"},
	} {
		if got, _, err := replace(c.before, c.in); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%.20q: got %.20q, %v; want %q", c.before, got, err, c.want)
		}
	}
}

func TestPicturesAreBounded(t *testing.T) {
	for size, shown := range map[int]int{1: maxPictures, maxImage / 2: 2, maxImage + 1: 0, 10 * maxImage: 0} {
		content := pictures(slices.Repeat([]code.Display{{Text: "none"}, {JPEG: make([]byte, size)}}, 10*maxPictures))
		if _, told := content[len(content)-1].(*sdk.TextContent); !told || len(content)-1 != shown {
			t.Errorf("of %d bytes each: %d parts, want %d pictures and a note", size, len(content), shown)
		}
	}
}
