package fileinfo_test

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/testkit"
)

func TestIdentityOutlastsARename(t *testing.T) {
	dir, start := t.TempDir(), time.Now().Add(-time.Minute)
	before, err := fileinfo.Stat(testkit.Write(t, dir+"/a", strings.Repeat("x", 10000)))
	testkit.Check(t, cmp.Or(err, os.Rename(dir+"/a", dir+"/b"), os.Link(dir+"/b", dir+"/c")))
	root, err := os.OpenRoot(dir)
	testkit.Check(t, err)
	defer root.Close()
	after, err := fileinfo.LstatIn(root, "c")
	testkit.Check(t, err)
	if after.ID != before.ID || after.Links != 2 || after.Size != 10000 || after.Changed.Before(start) || !after.Mode.IsRegular() {
		t.Errorf("%+v became %+v", before, after)
	}
	if other, _ := fileinfo.Lstat(testkit.Write(t, dir+"/a", "")); other.ID == before.ID {
		t.Error("a new file has the identity of the old")
	}
	if born := fileinfo.Born(dir + "/b"); !fileinfo.IsMine(dir+"/b") || !born.IsZero() && born.Before(start) {
		t.Errorf("it is not mine, or was born at %v", born)
	}
	if _, err := fileinfo.Stat(dir + "/missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}
