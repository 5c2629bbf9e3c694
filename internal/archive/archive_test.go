package archive

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"path/filepath"
	"testing"
)

func crafted(t *testing.T, headers ...tar.Header) io.Reader {
	var data bytes.Buffer
	out := tar.NewWriter(&data)
	for _, header := range headers {
		if err := out.WriteHeader(&header); err != nil {
			t.Fatal(err)
		}
	}
	out.Close()
	return &data
}

func TestUnpackStaysInItsPlace(t *testing.T) {
	folder, file := tar.Header{Name: ".", Typeflag: tar.TypeDir}, func(name string) tar.Header { return tar.Header{Name: name, Mode: 0o6755} }
	link := func(name, to string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: to}
	}
	for name, headers := range map[string][]tar.Header{
		"control":          {folder, file("fine")},
		"dots":             {folder, file("../planted")},
		"absolute":         {folder, file("/planted")},
		"through a link":   {folder, link("up", ".."), file("up/planted")},
		"a link as top":    {link(".", "."), file("planted")},
		"another top":      {file("planted")},
		"a hard link":      {folder, {Name: "planted", Typeflag: tar.TypeLink, Linkname: "../neighbour"}},
		"a device":         {folder, {Name: "planted", Typeflag: tar.TypeChar}},
		"a folder swapped": {folder, {Name: "d", Typeflag: tar.TypeDir}, link("d", ".."), file("d/planted")},
	} {
		dir := t.TempDir()
		err := Unpack(crafted(t, headers...), Target{To: dir, Name: "out"})
		if (err == nil) != (name == "control") {
			t.Errorf("%s: got the error %v", name, err)
		}
		_ = filepath.Walk(dir, func(path string, info fs.FileInfo, _ error) error {
			if info.Name() == "planted" || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
				t.Errorf("%s: it made %s, of mode %v", name, path, info.Mode())
			}
			return nil
		})
	}
}
