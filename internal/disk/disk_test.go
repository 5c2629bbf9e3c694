package disk

import (
	"crypto/rand"
	"os"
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
