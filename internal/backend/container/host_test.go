package container

import (
	"os"
	"path/filepath"
	"testing"
)

func TestSourcesGetTheHostsNames(t *testing.T) {
	for _, c := range [][3]string{
		{"darwin", "/host_mnt/Users/me/app", "/Users/me/app"},
		{"windows", "/run/desktop/mnt/host/c/Users/me", `C:\Users\me`},
		{"linux", "/host_mnt/app/", filepath.Clean("/host_mnt/app")},
	} {
		if got := sourceOnHost(c[0], c[1]); got != c[2] {
			t.Errorf("on %s, %s is %s", c[0], c[1], got)
		}
	}
}

func TestMountPointIsNotMadeThroughALink(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	outside := t.TempDir()
	if err := os.Symlink(outside, filepath.Join(top, "a")); err != nil {
		t.Skip(err)
	}
	if err := createBeneath(top, "/a/b/file", false); err != nil {
		t.Fatal(err)
	}
	_, err := identifySource(filepath.Join(top, "a", "b", "file"))
	if entries, _ := os.ReadDir(outside); err != nil || len(entries) > 0 {
		t.Errorf("outside has %v: %v", entries, err)
	}
}
