package container

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hutch/hutch/internal/backend"
)

func TestAStartLeavesANewerEntryAlone(t *testing.T) {
	for text, refused := range map[string]bool{`{"version": 1}`: false, `{"version": 1000, "engine": "of another type"}`: true} {
		ledger := t.TempDir()
		kept := filepath.Join(ledger, keptDir, "box")
		_ = os.Mkdir(filepath.Dir(kept), 0o700)
		if err := os.WriteFile(kept, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		e, _, err := enter(backend.Owner{Ledger: ledger}, record{Container: "box"})
		if err == nil {
			e.file.Close()
		}
		if left, _ := os.ReadFile(kept); (err != nil) != refused || (string(left) == text) != refused {
			t.Errorf("%s: %v, and it now holds %q", text, err, left)
		}
	}
}
