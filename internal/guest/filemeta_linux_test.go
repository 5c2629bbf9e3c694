package guest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/testkit"
)

func TestTenTimesTheFilesWithRememberedMetadata(t *testing.T) {
	dir, memory := t.TempDir(), metadataMemory{files: map[fileID]map[string]string{}}
	// The short form makes only the last 10 that fit.
	made := testkit.Rounds(10, 10_000)
	for i := range 10_000 - made {
		memory.files[fileID{inode: uint64(i)}] = nil
	}
	set := func(number int, metadata map[string]string) error {
		file, err := os.Create(fmt.Sprint(dir, "/", number))
		testkit.Check(t, err)
		defer file.Close()
		return memory.set(int(file.Fd()), metadata)
	}
	for i := range 10 * made {
		if err := set(i, map[string]string{"a": fmt.Sprint(i)}); errors.Is(err, errors.ErrUnsupported) {
			t.Skip("the temporary folder keeps no times of birth")
		} else if i < made && err != nil || i >= made && fmt.Sprint(err) != "the metadata is over its limit: 10000 files have had some" {
			t.Fatalf("file %d: %v", i, err)
		}
	}
	for i := range made {
		if got := memory.of(fmt.Sprint(dir, "/", i))["a"]; got != fmt.Sprint(i) || len(memory.files) != 10_000 {
			t.Fatalf("file %d has %q, and %d are remembered", i, got, len(memory.files))
		}
	}
	testkit.Check(t, set(0, nil))
	testkit.Check(t, set(made, map[string]string{"a": "in its place"}))
}

func TestAWriteWhoseMetadataIsRefusedChangesNothing(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content, key string) error {
		return writeFile(strings.NewReader(content), link.FileOp{Path: dir + name, Metadata: map[string]string{key: "value"}})
	}
	testkit.Check(t, write("/old", "first", "short"))
	for _, name := range []string{"/old", "/new"} {
		if write(name, "second", strings.Repeat("x", 300)) == nil {
			t.Errorf("%s took a key that Linux refuses", name)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 || testkit.Read(t, dir+"/old") != "first" {
		t.Errorf("%v are left, and the old one has %q", left, testkit.Read(t, dir+"/old"))
	}
}
