package workspace

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/testkit"
)

func TestAnAnchorNoticesAndUndoesASwap(t *testing.T) {
	root := testkit.TempDir(t)
	path, moved := testkit.Write(t, filepath.Join(root, "app", ".env"), "real"), filepath.Join(root, "moved")
	anchor, err := Hold(root, path)
	testkit.Check(t, err)
	defer anchor.Close()
	swap := func() {
		if testkit.Write(t, path, "real"); anchor.Changed() {
			t.Error("a write counts as a change")
		}
		testkit.Check(t, os.Rename(path, moved))
		if testkit.Write(t, path, "impostor"); !anchor.Changed() {
			t.Error("a swap went unnoticed")
		}
	}
	swap()
	if story := anchor.Restore(); testkit.Read(t, path) != "real" {
		t.Error(story)
	}
	swap()
	if anchor.Renew(); anchor.Changed() || !slices.Equal(anchor.Strays(), []string{moved}) {
		t.Errorf("the strays are %q", anchor.Strays())
	}
}

func TestMasksWithoutARepository(t *testing.T) {
	root := testkit.TempDir(t)
	want := []string{testkit.Write(t, filepath.Join(root, ".ENV.local"), ""), testkit.Write(t, filepath.Join(root, ".env"), "")}
	if !hostpath.FoldsCase {
		want = want[1:]
	}
	if got, _ := Masks(root, FindRepositories(root, filepath.Dir(root), t.TempDir()), History{}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
