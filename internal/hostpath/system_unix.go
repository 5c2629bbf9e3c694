//go:build unix

package hostpath

import (
	"io/fs"
	"os"
	"syscall"
)

// OpenFolder is the flag with which os.OpenFile opens only a folder, and so never waits at a FIFO.
const OpenFolder = syscall.O_DIRECTORY

// IsProgram reports whether a file of this name and mode can be run.
func IsProgram(_ string, mode fs.FileMode) bool { return mode.IsRegular() && mode&0o111 != 0 }

// Rename is os.Rename. On Windows it waits a moment for whoever has the file open.
func Rename(from, to string) error { return os.Rename(from, to) }

func programNames(name string) []string { return []string{name} }

func checkName(string) error { return nil }

func openToRead(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
