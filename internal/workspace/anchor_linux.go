package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Anchor holds on to one covered file or folder, to notice when its name comes
// to mean another. The host does that whenever an editor saves by rename. A
// sandbox can too: from a nested mount namespace that lacks the cover, the
// kernel lets it rename the covered entry.
type Anchor struct {
	Path   string
	parent *os.File
	held   *os.File // nil while nothing has the name
}

// Hold anchors path, whose folder must exist.
func Hold(path string) (*Anchor, error) {
	parent, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	a := &Anchor{Path: path, parent: parent}
	a.Renew()
	return a, nil
}

// Renew takes hold of whatever has the name now.
func (a *Anchor) Renew() {
	a.held.Close()
	a.held = nil
	if fd, err := unix.Openat(int(a.parent.Fd()), filepath.Base(a.Path), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		a.held = os.NewFile(uintptr(fd), a.Path)
	}
}

// Changed reports whether the name no longer means what is held.
func (a *Anchor) Changed() bool {
	var now, held unix.Stat_t
	exists := unix.Fstatat(int(a.parent.Fd()), filepath.Base(a.Path), &now, unix.AT_SYMLINK_NOFOLLOW) == nil
	if a.held == nil || !exists {
		return exists != (a.held != nil)
	}
	return unix.Fstat(int(a.held.Fd()), &held) != nil || held.Dev != now.Dev || held.Ino != now.Ino
}

// Whereabouts returns the present path of what is held, or "" if it was deleted.
func (a *Anchor) Whereabouts() string {
	if a.held == nil {
		return ""
	}
	path, _ := os.Readlink(descriptorPath(a.held))
	held, _ := a.held.Stat()
	if found, _ := os.Lstat(path); !os.SameFile(held, found) {
		return ""
	}
	return path
}

// Restore moves an impostor aside, puts the original back if it can, and says what it did.
// The sandbox must have ended.
func (a *Anchor) Restore() string {
	dir, name, original := int(a.parent.Fd()), filepath.Base(a.Path), a.Whereabouts()
	aside := "untrusted" + name + "-" + rand.Text()[:6]
	var story string
	switch err := unix.Renameat(dir, name, dir, aside); {
	case err == nil:
		story = "what took its place is now " + aside
		if original != "" && unix.Renameat2(unix.AT_FDCWD, original, dir, name, unix.RENAME_NOREPLACE) == nil {
			return "it is back, and " + story
		}
		story = ", and " + story
	case !errors.Is(err, unix.ENOENT):
		story = fmt.Sprintf(", and what took its place cannot be moved (%v): do not run git here", err)
	}
	if original == "" {
		return "it is gone" + story
	}
	return "it is now " + original + story
}

// Close lets go.
func (a *Anchor) Close() {
	a.parent.Close()
	a.held.Close()
}

func descriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

// Watch signals whenever an entry appears or vanishes beside one of anchors, until stop is called.
func Watch(anchors []*Anchor) (changes <-chan struct{}, stop func(), err error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	for _, a := range anchors {
		if _, err := unix.InotifyAddWatch(fd, descriptorPath(a.parent), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE); err != nil {
			events.Close()
			return nil, nil, err
		}
	}
	signal := make(chan struct{}, 1)
	go func() {
		for buffer := make([]byte, 4096); ; {
			if _, err := events.Read(buffer); err != nil {
				return
			}
			select {
			case signal <- struct{}{}:
			default:
			}
		}
	}()
	return signal, func() { closeLater(events, fd) }, nil
}

// closeLater closes an inotify instance without waiting the 10 ms or more that
// its last close takes. It posts the descriptor to a socket that holds itself,
// which the kernel's own collector then frees.
func closeLater(events *os.File, fd int) {
	if pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		_ = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(fd, pair[1]), nil, 0)
		defer unix.Close(pair[0])
		defer unix.Close(pair[1])
	}
	events.Close()
}
