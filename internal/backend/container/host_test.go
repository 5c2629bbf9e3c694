package container

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/hint"
)

func TestGuestIsFoundBesideHutch(t *testing.T) {
	dir := t.TempDir()
	program := filepath.Join(dir, "hutch")
	var forARM bytes.Buffer
	_ = binary.Write(&forARM, binary.LittleEndian, elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(elf.EM_AARCH64), Version: 1})
	if _, err := openBeside(program, "arm64"); !strings.Contains(strings.Join(hint.Of(err), ""), "GOARCH=arm64") {
		t.Errorf("%v does not say how to build it", err)
	}
	for arch, fits := range map[string]bool{"arm64": true, "amd64": false, "s390x": false} {
		if err := os.WriteFile(program+"-linux-"+arch, forARM.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		guest, err := openBeside(program, arch)
		if guest.Close(); (err == nil) != fits {
			t.Errorf("%s: %v", arch, err)
		}
	}
}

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
