//go:build unix

package filelock

import (
	"syscall"
	"testing"
)

func TestACopyOfTheDescriptorDoesNotKeepALock(t *testing.T) {
	dir := t.TempDir()
	held, err := Hold(dir, Exclusive|NoWait)
	if err != nil {
		t.Fatal(err)
	}
	// What a child has between its fork and its exec.
	copied, err := syscall.Dup(int(held.file.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Close(copied)
	held.Close()
	if held, err = Hold(dir, Exclusive|NoWait); err != nil {
		t.Error(err)
	}
	held.Close()
}
