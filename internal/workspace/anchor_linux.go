package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Anchor holds on to one covered file or folder, to notice when its name comes
// to mean another. The host does that whenever an editor saves by rename. A
// sandbox can too: from a nested mount namespace that lacks the cover, the
// kernel lets it rename the covered entry.
type Anchor struct {
	Path string
	// base is the shared folder that Path is in. The user may rename that freely.
	base     *os.File
	relative string
	held     *os.File // nil while nothing has the name
	// former are all that had the name before, wherever they are now.
	former []*os.File
}

// Hold anchors path, which lies beneath the folder base.
func Hold(base, path string) (*Anchor, error) {
	dir, err := os.OpenFile(base, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	a := &Anchor{Path: path, base: dir, relative: "." + strings.TrimPrefix(path, strings.TrimSuffix(base, "/"))}
	a.held = a.open(a.relative)
	return a, nil
}

// open follows no link, and returns nil if nothing is there.
func (a *Anchor) open(relative string) *os.File {
	fd, err := unix.Openat2(int(a.base.Fd()), relative,
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), relative)
}

// Changed reports whether the name no longer means what is held.
func (a *Anchor) Changed() bool {
	now := a.open(a.relative)
	defer now.Close()
	return (now != nil || a.held != nil) && !sameFile(now, a.held)
}

func sameFile(a, b *os.File) bool {
	infoA, _ := a.Stat()
	infoB, _ := b.Stat()
	return os.SameFile(infoA, infoB)
}

// Renew takes hold of whatever has the name now.
func (a *Anchor) Renew() {
	a.former = slices.DeleteFunc(a.former, func(old *os.File) bool {
		var info unix.Stat_t
		needless := sameFile(old, a.held) || unix.Fstat(int(old.Fd()), &info) == nil && info.Nlink == 0
		if needless {
			old.Close()
		}
		return needless
	})
	if a.held != nil {
		a.former = append(a.former, a.held)
	}
	a.held = a.open(a.relative)
}

// Strays returns where the former holders of the name are. It is exact only
// while nothing is being renamed.
func (a *Anchor) Strays() []string {
	var paths []string
	for _, old := range a.former {
		if path := whereabouts(old); path != "" && !sameFile(old, a.held) {
			paths = append(paths, path)
		}
	}
	return paths
}

// whereabouts is "" for a file that was deleted.
func whereabouts(file *os.File) string {
	if file == nil {
		return ""
	}
	path, _ := os.Readlink(descriptorPath(file))
	held, _ := file.Stat()
	if found, _ := os.Lstat(path); !os.SameFile(held, found) {
		return ""
	}
	return path
}

// Restore moves an impostor aside, puts the original back if it can, and says what it did.
// The sandbox must have ended.
func (a *Anchor) Restore() string {
	name, original := filepath.Base(a.Path), whereabouts(a.held)
	story := "it is now " + original
	if original == "" {
		story = "it is gone"
	}
	parent := a.open(filepath.Dir(a.relative))
	if parent == nil {
		return story
	}
	defer parent.Close()
	dir, aside := int(parent.Fd()), "untrusted"+name+"-"+rand.Text()[:6]
	switch err := unix.Renameat(dir, name, dir, aside); {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		return story
	case err != nil:
		return fmt.Sprintf("%s, and what took its place cannot be moved (%v): do not run git here", story, err)
	case a.held == nil:
		return "what appeared there is now " + aside
	case original != "" && unix.Renameat2(unix.AT_FDCWD, original, dir, name, unix.RENAME_NOREPLACE) == nil:
		story = "it is back"
	}
	return story + ", and what took its place is now " + aside
}

// Close lets go.
func (a *Anchor) Close() {
	for _, file := range append(a.former, a.base, a.held) {
		file.Close()
	}
}

func descriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }
