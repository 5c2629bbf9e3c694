package store

import (
	"net"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

func usualDir(home string) string { return filepath.Join(home, ".local", "state", "hutch") }

// atSocket spells the socket's path through a descriptor, since it may be at most 107 bytes.
func (f Folder) atSocket(use func(*net.UnixAddr) error) error {
	dir, err := unix.Open(f.Dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(&net.UnixAddr{Net: "unix", Name: "/proc/self/fd/" + strconv.Itoa(dir) + "/" + socketFile})
}
