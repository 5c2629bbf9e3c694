package store

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
)

// usualDir is short and has no space, since a sandbox's home and its sockets are beneath it.
func usualDir(home string) string { return filepath.Join(home, ".local", "state", "hutch") }

// atSocket spells the socket's path through a link, if it is longer than the 103 bytes that an address holds.
func (f Folder) atSocket(use func(*net.UnixAddr) error) error {
	if path := f.Path(socketFile); len(path) <= 103 {
		return use(&net.UnixAddr{Net: "unix", Name: path})
	}
	// The link is in a folder that no sandbox can write, if that is short enough: the default one is.
	parent := f.store.Dir
	if len(parent) > 103-len("/.01234567/s/"+socketFile) {
		parent = "/private/tmp"
	}
	short := filepath.Join(parent, "."+rand.Text()[:8])
	if err := os.Mkdir(short, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(short)
	if err := os.Symlink(f.Dir, short+"/s"); err != nil {
		return err
	}
	return use(&net.UnixAddr{Net: "unix", Name: short + "/s/" + socketFile})
}
