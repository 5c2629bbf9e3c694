package workspace

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Watch signals whenever an entry appears or vanishes on the way to an anchor.
type Watch struct {
	Changes <-chan struct{}
	events  *os.File
	fd      int
}

// NewWatch watches nothing yet.
func NewWatch() (*Watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	changes := make(chan struct{}, 1)
	w := &Watch{changes, os.NewFile(uintptr(fd), "inotify"), fd}
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
			select {
			case changes <- struct{}{}:
			default:
			}
		}
	}()
	return w, nil
}

// Add watches the folders that lead to a now. Call it again after a change, since they may be new.
func (w *Watch) Add(a *Anchor) error {
	for path := a.relative; path != "."; {
		path = filepath.Dir(path)
		dir := a.open(path)
		if dir == nil {
			continue
		}
		_, err := unix.InotifyAddWatch(w.fd, descriptorPath(dir), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE|unix.IN_ONLYDIR)
		if dir.Close(); err != nil && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	return nil
}

// Close does not wait the 10 ms or more that the last close of an inotify
// instance takes. It posts the descriptor to a socket that holds itself, which
// the kernel's own collector then frees.
func (w *Watch) Close() {
	if pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		_ = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(w.fd, pair[1]), nil, 0)
		defer unix.Close(pair[0])
		defer unix.Close(pair[1])
	}
	w.events.Close()
}
