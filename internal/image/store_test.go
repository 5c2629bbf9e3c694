package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/testkit"
)

// layered makes an image of layers, each a list of NAME=CONTENT or NAME->LINK.
func layered(t *testing.T, layers ...[]string) io.Reader {
	var from source
	var ids []string
	for _, entries := range layers {
		var data bytes.Buffer
		out := tar.NewWriter(&data)
		for _, entry := range entries {
			name, content, _ := strings.Cut(entry, "=")
			header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}
			if name, text, isLink := strings.Cut(name, "->"); isLink {
				header.Name, header.Linkname, header.Typeflag = name, text, tar.TypeSymlink
			}
			testkit.Check(t, out.WriteHeader(header))
			_, _ = io.WriteString(out, content)
		}
		out.Close()
		ids = append(ids, fmt.Sprintf(`"sha256:%x"`, sha256.Sum256(data.Bytes())))
		from.layers = append(from.layers, sourceLayer{size: int64(data.Len()), open: func() (io.ReadCloser, error) { return io.NopCloser(&data), nil }})
	}
	from.config = fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%s]}}`, runtime.GOARCH, strings.Join(ids, ","))
	var saved bytes.Buffer
	testkit.Check(t, from.export("images.test/layered:1", &saved))
	return &saved
}

func TestSettingsComeFromTheLayersThatShow(t *testing.T) {
	state, err := store.Open(testkit.TempDir(t))
	testkit.Check(t, err)
	s := Store{state}
	base := []string{"etc/passwd=old", "etc/group=staff", "etc/apt/sources.list=deb http://gone.test/", "etc/apt/sources.list.d/a=deb http://hidden.test/"}
	top := []string{"nix/passwd=new", "etc/passwd->../nix/passwd", "etc/apt/.wh.sources.list", "etc/apt/sources.list.d/.wh..wh..opq", "etc/apt/sources.list.d/b=deb http://mirror.test/"}
	_, err = s.Import(t.Context(), "base", layered(t, base), nil)
	testkit.Check(t, err)
	listed, err := s.Import(t.Context(), "top", layered(t, base, top), nil)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		t.Skip("this disk cannot hold an overlay's marks: ", err)
	}
	testkit.Check(t, err)
	record, held, err := s.Use(listed.ID)
	testkit.Check(t, err)
	if got := fmt.Sprintln(record.Settings.Passwd, record.Settings.Group, record.Settings.Mirrors); got != "new staff [http://mirror.test/]\n" {
		t.Errorf("got %q", got)
	}
	from, err := s.source(record)
	testkit.Check(t, cmp.Or(err, from.export("images.test/top:1", io.Discard), s.Remove("top")))
	for _, want := range []int{2, 1} {
		if _, left, err := s.Collect(nil); len(left) != want || err != nil {
			t.Errorf("%d images are left, not %d: %v", len(left), want, err)
		}
		held.Close()
	}
	if left, _ := os.ReadDir(filepath.Dir(state.ScratchPath())); len(left) > 0 {
		t.Errorf("scratch still has %v", left)
	}
}
