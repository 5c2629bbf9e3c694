package program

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
