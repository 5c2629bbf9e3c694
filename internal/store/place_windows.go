package store

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/hint"
)

// maxAddress is the longest path that a socket's address holds.
const maxAddress = 107

func usualDir(home string) string {
	if dir := os.Getenv("LOCALAPPDATA"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "hutch", "state")
	}
	return filepath.Join(home, "AppData", "Local", "hutch", "state")
}

// atSocket spells the folder by its 8.3 names, if the socket's path is too long otherwise.
func (f Folder) atSocket(use func(*net.UnixAddr) error) error {
	path := f.Path(socketFile)
	if len(path) > maxAddress {
		long, err := windows.UTF16PtrFromString(f.Dir)
		if err != nil {
			return err
		}
		short := make([]uint16, windows.MAX_LONG_PATH)
		if _, err := windows.GetShortPathName(long, &short[0], uint32(len(short))); err != nil {
			return &os.PathError{Op: "shorten", Path: f.Dir, Err: err}
		}
		path = filepath.Join(windows.UTF16ToString(short), socketFile)
	}
	if len(path) > maxAddress {
		return hint.Wrap(fmt.Errorf("%s is too long for a socket", path), "set HUTCH_HOME to a folder with a shorter path")
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}
