//go:build !linux

package workspace

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/hostpath"
)

// Anchor remembers one covered file or folder, to notice when its name comes to mean another.
// It keeps an identity, which APFS and NTFS do not hand out again: on Windows an open file
// would keep the user from renaming the folders above it.
type Anchor struct {
	Path string
	// base is the shared folder that Path is in.
	base string
	held fileinfo.ID // zero while nothing has the name
	// former are all that had the name before.
	former []fileinfo.ID
}

// Hold anchors path, which lies beneath the folder base.
func Hold(base, path string) (*Anchor, error) {
	if _, err := os.Stat(base); err != nil {
		return nil, err
	}
	a := &Anchor{Path: path, base: base}
	a.held = a.identify(path)
	return a, nil
}

// isReached reports whether dir is a folder, with no link between base and it.
func (a *Anchor) isReached(dir string) bool {
	for ; len(dir) > len(a.base) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}

func (a *Anchor) identify(path string) fileinfo.ID {
	if !a.isReached(filepath.Dir(path)) {
		return fileinfo.ID{}
	}
	info, _ := fileinfo.Lstat(path)
	return info.ID
}

// Changed reports whether the name no longer means what is held.
func (a *Anchor) Changed() bool { return a.identify(a.Path) != a.held }

// Renew takes hold of whatever has the name now.
func (a *Anchor) Renew() {
	a.former = slices.DeleteFunc(append(a.former, a.held), func(old fileinfo.ID) bool { return a.whereabouts(old) == "" })
	a.held = a.identify(a.Path)
}

// Strays returns where the former holders of the name are, if that is beside it or in a folder on the way to it.
func (a *Anchor) Strays() []string {
	var paths []string
	for _, old := range a.former {
		if path := a.whereabouts(old); path != "" && old != a.held {
			paths = append(paths, path)
		}
	}
	return paths
}

func (a *Anchor) whereabouts(id fileinfo.ID) string {
	for dir := a.Path; id != (fileinfo.ID{}) && len(dir) > len(a.base) && dir != filepath.Dir(dir); {
		if dir = filepath.Dir(dir); !a.isReached(dir) {
			continue
		}
		for _, name := range namesIn(dir) {
			if info, _ := fileinfo.Lstat(filepath.Join(dir, name)); info.ID == id {
				return filepath.Join(dir, name)
			}
		}
	}
	return ""
}

// Restore moves an impostor aside, puts the original back if it can, and says what it did.
// The sandbox must have ended.
func (a *Anchor) Restore() string {
	original := a.whereabouts(a.held)
	story := "it is now " + original
	if original == "" {
		story = "it is gone, or in another folder"
	}
	if a.identify(a.Path) == (fileinfo.ID{}) {
		return story
	}
	aside := "untrusted" + filepath.Base(a.Path) + "-" + rand.Text()[:6]
	switch err := hostpath.Rename(a.Path, filepath.Join(filepath.Dir(a.Path), aside)); {
	case err != nil:
		return fmt.Sprintf("%s, and what took its place cannot be moved (%v): do not run git here", story, err)
	case a.held == fileinfo.ID{}:
		return "what appeared there is now " + aside
	case original != "" && hostpath.Rename(original, a.Path) == nil:
		story = "it is back"
	}
	return story + ", and what took its place is now " + aside
}

// Close has nothing to let go of.
func (*Anchor) Close() {}
