package firecracker

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/vm"
)

// The entries of a home.
const apiSocket, lineSocket, stateFile, memoryFile = "api", "vsock", "state", "memory"

// home is the folder that hutch shares with one Firecracker. No link in it is followed, since Firecracker may have made it.
type home string

// makeHome replaces what a machine that was killed has left.
func makeHome(dir string) (home, error) {
	path, err := filepath.Abs(filepath.Join(dir, "firecracker"))
	if err != nil {
		return "", err
	}
	if err := cmp.Or(os.RemoveAll(path), os.Mkdir(path, 0o700)); err != nil {
		return "", err
	}
	folder, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	return home(path), vm.Grant(folder, 0o070)
}

func (h home) path(name string) string { return filepath.Join(string(h), name) }

// snapshot is the two files through which a machine leaves or enters Firecracker.
type snapshot struct{ state, memory *os.File }

// newSnapshot returns empty files.
func (h home) newSnapshot() (s snapshot, err error) {
	create := func(name string) (file *os.File) {
		if err == nil {
			if file, err = os.OpenFile(h.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
				err = vm.Grant(file, 0o060)
			}
		}
		return file
	}
	s = snapshot{create(stateFile), create(memoryFile)}
	if err != nil {
		s.Close()
	}
	return s, err
}

// Close removes the files. A Firecracker that has loaded the memory keeps it.
func (s snapshot) Close() {
	for _, file := range []*os.File{s.state, s.memory} {
		if file != nil {
			os.Remove(file.Name())
			file.Close()
		}
	}
}

// dial goes through a descriptor, which also makes a long path short.
func (h home) dial(ctx context.Context, name string) (net.Conn, error) {
	socket, err := os.OpenFile(h.path(name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, cmp.Or(err, fmt.Errorf("%s is no socket", socket.Name()))
	}
	return new(net.Dialer).DialContext(ctx, "unix", vm.DescriptorPath(int(socket.Fd())))
}
