package testkit

import (
	"os"
	"testing"
)

// Exe ends the name of a program.
const Exe = ".exe"

// holdForks has nothing to do: a child inherits only what it is given.
func holdForks() (release func()) { return func() {} }

// makeWritable has nothing to do: os.RemoveAll copes.
func makeWritable(string) {}

// Symlink makes a link, or skips a test on a system that does not let it.
func Symlink(t testing.TB, text, path string) {
	t.Helper()
	err := os.Symlink(text, path)
	if err == nil {
		_, err = os.Readlink(path) // Wine reports success, and makes none
	}
	if err != nil {
		t.Skip("symbolic links need Developer Mode: ", err)
	}
}
