package filelock_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/testkit"
)

func TestModes(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, testkit.Write(t, dir+"/file", "")} {
		for _, first := range []filelock.Mode{filelock.Shared, filelock.Exclusive} {
			held, err := filelock.Hold(path, first|filelock.NoWait)
			testkit.Check(t, err)
			for _, second := range []filelock.Mode{filelock.Shared, filelock.Exclusive} {
				other, err := filelock.Hold(path, second|filelock.NoWait)
				if other.Close(); errors.Is(err, filelock.ErrHeld) == (first&second == filelock.Shared) {
					t.Errorf("%s: mode %d after %d: %v", path, second, first, err)
				}
			}
			testkit.Check(t, held.Close())
		}
	}
}

func TestALockedFileCanBeRead(t *testing.T) {
	path := testkit.Write(t, t.TempDir()+"/file", "holder")
	for _, want := range []error{nil, filelock.ErrHeld} {
		file, err := filelock.OpenFile(path, os.O_RDWR, 0)
		testkit.Check(t, err)
		defer file.Close()
		if err := filelock.Lock(file, filelock.NoWait); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		if got, err := io.ReadAll(file); string(got) != "holder" {
			t.Errorf("read %q, %v", got, err)
		}
	}
}

func TestAHeldFolderMovesWithItsLock(t *testing.T) {
	parent := t.TempDir()
	testkit.Check(t, os.MkdirAll(parent+"/old/dir", 0o700))
	held, err := filelock.Hold(parent+"/old/dir", filelock.Exclusive)
	testkit.Check(t, err)
	testkit.Check(t, os.Rename(parent+"/old", parent+"/new"))
	if _, err := filelock.Hold(parent+"/new/dir", filelock.NoWait); !errors.Is(err, filelock.ErrHeld) {
		t.Errorf("after a rename: %v", err)
	}
	waited := make(chan error)
	go func() {
		_, err := filelock.Hold(parent+"/new/dir", filelock.Exclusive)
		waited <- err
	}()
	time.Sleep(50 * time.Millisecond)
	testkit.Check(t, os.RemoveAll(parent+"/new"))
	if held.Close(); !errors.Is(<-waited, fs.ErrNotExist) {
		t.Error("a folder that had gone was held")
	}
}

func TestHoldersTakeTurns(t *testing.T) {
	dir := t.TempDir()
	var inside atomic.Int32
	var holders sync.WaitGroup
	for range 4 {
		holders.Go(func() {
			for range 25 {
				held, err := filelock.Hold(dir, filelock.Exclusive)
				if inside.Add(1) != 1 || err != nil {
					t.Errorf("not alone: %v", err)
				}
				time.Sleep(100 * time.Microsecond)
				inside.Add(-1)
				held.Close()
			}
		})
	}
	holders.Wait()
}
