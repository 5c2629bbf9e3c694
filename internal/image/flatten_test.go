package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

type layerOf = []testkit.File

// flattened returns a line for each entry, and the headers by name.
func flattened(t *testing.T, layers ...[]byte) (lines []string, headers map[string]*tar.Header, err error) {
	state, err := store.Open(testkit.TempDir(t))
	testkit.Check(t, err)
	s, record := Store{state}, Record{}
	for i, layer := range layers {
		testkit.Write(t, s.path(blobsDir, fmt.Sprint(i)), string(layer))
		record.Layers = append(record.Layers, Layer{Blob: fmt.Sprint(i)})
	}
	var flat bytes.Buffer
	if err := s.flatten(record, &flat); err != nil {
		return nil, nil, err
	}
	headers = map[string]*tar.Header{}
	for entries := tar.NewReader(&flat); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return lines[1:], headers, nil
		}
		testkit.Check(t, err)
		content, _ := io.ReadAll(entries)
		mark := map[byte]string{tar.TypeReg: "=", tar.TypeSymlink: "->", tar.TypeLink: "=>"}[header.Typeflag]
		lines, headers[header.Name] = append(lines, header.Name+mark+header.Linkname+string(content)), header
	}
}

func TestFlattenShowsWhatTheLayersLeave(t *testing.T) {
	for name, c := range map[string]struct {
		lower, upper layerOf
		want         string
	}{
		"a whiteout":           {layerOf{{Name: "a/b"}, {Name: "c", Content: "1"}}, layerOf{{Name: ".wh.a"}}, "c=1"},
		"a late whiteout":      {layerOf{{Name: "a/old"}}, layerOf{{Name: "a/new"}, {Name: ".wh.a"}}, "a/ a/new="},
		"a late opaque mark":   {layerOf{{Name: "a/b/old"}, {Name: "a/c"}}, layerOf{{Name: "a/b/new"}, {Name: "a/.wh..wh..opq"}}, "a/ a/b/ a/b/new="},
		"a file over a folder": {layerOf{{Name: "a/b"}}, layerOf{{Name: "a", Content: "1"}}, "a=1"},
		"a removed target":     {layerOf{{Name: "a", Content: "1"}, {Name: "b", Link: "a"}, {Name: "c", Link: "a"}}, layerOf{{Name: ".wh.a"}}, "b=1 c=>b"},
		"a replaced target":    {layerOf{{Name: "a", Content: "1"}, {Name: "b", Link: "a"}}, layerOf{{Name: "a", Content: "2"}}, "b=1 a=2"},
		"a lower target":       {layerOf{{Name: "z", Content: "1"}}, layerOf{{Name: "a", Link: "/z"}}, "a=1 z=>a"},
		"a link in the path":   {layerOf{{Name: "x/lib", Symlink: "/../usr/lib"}}, layerOf{{Name: "x/lib/a", Content: "1"}}, "usr/ usr/lib/ x/ x/lib->/../usr/lib usr/lib/a=1"},
		"a folder over a link": {layerOf{{Name: "b/c"}, {Name: "a", Symlink: "b"}}, layerOf{{Name: "a/"}}, "a/ b/ b/c="},
	} {
		lines, _, err := flattened(t, testkit.Tar(t, c.lower...), testkit.Tar(t, c.upper...))
		if got := strings.Join(lines, " "); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestFlattenKeepsOwnersModesAndAttributes(t *testing.T) {
	var layer bytes.Buffer
	out := tar.NewWriter(&layer)
	testkit.Check(t, out.WriteHeader(&tar.Header{Name: "home/", Mode: 0o2750, Uid: 1234, Gid: 70000}))
	testkit.Check(t, out.WriteHeader(&tar.Header{Name: "null", Typeflag: tar.TypeChar}))
	testkit.Check(t, out.Close())
	lines, headers, err := flattened(t, layer.Bytes(), testkit.Tar(t, testkit.File{Name: "home/su", Mode: 0o4755, Attributes: map[string]string{"security.capability": "\x01\x00"}}))
	testkit.Check(t, err)
	home, su := headers["home/"], headers["home/su"]
	if !slices.Equal(lines, []string{"home/", "home/su="}) || home.Uid != 1234 || home.Gid != 70000 || home.Mode != 0o2750 ||
		su.Mode != 0o4755 || su.PAXRecords["SCHILY.xattr.security.capability"] != "\x01\x00" {
		t.Errorf("got %q, %+v, %+v", lines, home, su)
	}
}

func TestFlattenRefusesWhatNoRootCanHold(t *testing.T) {
	for _, files := range []layerOf{{{Name: "../a"}}, {{Name: "a", Link: "b"}}, {{Name: "a", Symlink: "a"}, {Name: "a/b"}}, {{Name: strings.Repeat("a/", 3000)}}} {
		if lines, _, err := flattened(t, testkit.Tar(t, files...)); err == nil {
			t.Errorf("%.80v gave %.80q", files, lines)
		}
	}
}
