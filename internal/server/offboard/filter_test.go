package offboard

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/hutch/hutch/internal/testkit"
)

func TestOnlyTheFirstSecretFilesAreNamedButAllAreLeftOut(t *testing.T) {
	var files []testkit.File
	for i := range 10 * 100 {
		files = append(files, testkit.File{Name: fmt.Sprint(i, "/.env"), Content: "made-up"})
	}
	var copied bytes.Buffer
	made, err := filter{room: 1 << 30}.copy(&copied, bytes.NewReader(testkit.Tar(t, append(files, testkit.File{Name: "notes", Content: "plain"})...)))
	testkit.Check(t, err)
	if len(made.LeftOut) != 100 || bytes.Contains(copied.Bytes(), []byte("made-up")) || !bytes.Contains(copied.Bytes(), []byte("plain")) {
		t.Errorf("%d are named, and %d bytes are copied", len(made.LeftOut), copied.Len())
	}
}
