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

// Nowhere is a working directory that no sandbox can write, for a program that reads settings from there.
func Nowhere() string { return "/" }

// Writable reports whether this process may make files in dir.
func Writable(dir string) bool { return syscall.Access(dir, 2) == nil }

// Plain reports whether a name, or a relative path with slashes, means on this system just what it says.
// On Windows one may instead be a device, a data stream or another spelling of something else.
func Plain(string) bool { return true }

// IsAlias reports whether the last name of a path beneath root is the 8.3 name of a file that is called otherwise.
func IsAlias(*os.Root, string) bool { return false }
