package disk

import (
	"cmp"
	"crypto/rand"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/testkit"
)

func TestACloneKeepsLinksAndTakesTheSameSpace(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	content := strings.Repeat(rand.Text(), 4000)
	testkit.Check(t, os.Link(testkit.Write(t, from+"/tree/deep/file", content), from+"/tree/twin"))
	testkit.Check(t, Clone(from, to, "tree"))
	if info, _ := fileinfo.Stat(to + "/tree/twin"); info.Links != 2 || testkit.Read(t, to+"/tree/deep/file") != content {
		t.Errorf("the clone is %+v", info)
	}
	w := Watcher{Own: []string{to}, Unlinked: func([]uint64) int64 { return 0 }}
	if w.Begin(); w.Peek() < 50_000 || w.Peek() > 200_000 || Free(to) <= 0 {
		t.Errorf("%d bytes are used, and %d free", w.Peek(), Free(to))
	}
}

func TestACloneKeepsTheHolesOfAHugeFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("holes are not kept here")
	}
	const size, middle = 500 << 30, 200<<30 + 5
	from, to := t.TempDir(), t.TempDir()
	file, err := os.Create(from + "/disk")
	testkit.Check(t, err)
	_, err = file.WriteAt([]byte("data"), middle)
	testkit.Check(t, cmp.Or(err, file.Truncate(size), file.Close(), Clone(from, to, "disk")))
	file, err = os.Open(to + "/disk")
	testkit.Check(t, err)
	defer file.Close()
	got := make([]byte, 6)
	_, err = file.ReadAt(got, middle-1)
	if info, _ := fileinfo.Of(file); err != nil || string(got) != "\x00data\x00" || info.Size != size || info.Used > 1<<20 {
		t.Errorf("the clone is %+v, and has %q: %v", info, got, err)
	}
}
