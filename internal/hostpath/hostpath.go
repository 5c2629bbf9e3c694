// Package hostpath resolves paths on the host without following any link that
// a sandbox could have planted.
package hostpath

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch/hutch/internal/fileinfo"
)

const maxLinks = 40

// Within reports whether path is dir or lies beneath it. Both must be clean. They are compared as Fold leaves them.
func Within(path, dir string) bool {
	path, dir = Fold(path), Fold(dir)
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/" || FoldsCase && strings.HasSuffix(dir, "/"))
}

// Same reports whether two clean paths, or two names, are one to this system.
func Same(a, b string) bool { return a == b || Fold(a) == Fold(b) }

// WithinAny reports whether path is within one of dirs.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}

// Link is a symbolic link met on the way to a path.
type Link struct{ Path, Text string }

// Resolved is a path with no links left in it.
type Resolved struct {
	Path  string
	Mode  fs.FileMode
	Links []Link
}

// PlantedLinkError reports a link that leads out of a folder that a sandbox writes.
type PlantedLinkError struct{ Link, Target string }

func (e *PlantedLinkError) Error() string {
	return fmt.Sprintf("%s is a link that a sandbox could have written, and it leads to %s", e.Link, e.Target)
}

// Resolver follows links, except those that lead out of a tainted folder.
type Resolver struct {
	// Tainted lists the real paths of the folders that sandboxes write.
	Tainted []string
	// Folders, if set, remembers which paths are real folders, so that many
	// paths under one cost little. It suits one piece of planning, and no longer.
	Folders *sync.Map
}

func (r Resolver) lstat(path string) (fs.FileMode, error) {
	if r.Folders != nil {
		if mode, known := r.Folders.Load(path); known {
			return mode.(fs.FileMode), nil
		}
	}
	info, err := os.Lstat(path)
	if err != nil {
		return 0, err
	}
	if fileinfo.IsLink(info) {
		return info.Mode().Perm() | fs.ModeSymlink, nil
	}
	if r.Folders != nil && info.IsDir() {
		r.Folders.Store(path, info.Mode())
	}
	return info.Mode(), nil
}

// Resolve returns the real path of an absolute path that exists, spelled as it is on disk.
func (r Resolver) Resolve(path string) (Resolved, error) {
	top, rest := split(path, string(filepath.Separator))
	out := Resolved{Path: top, Mode: fs.ModeDir}
	for len(rest) > 0 {
		if err := checkName(rest[0]); err != nil {
			return Resolved{}, &fs.PathError{Op: "resolve", Path: path, Err: err}
		}
		next := filepath.Join(out.Path, rest[0])
		if rest = rest[1:]; next == out.Path {
			continue
		}
		mode, err := r.lstat(next)
		if err != nil {
			return Resolved{}, err
		}
		if mode&fs.ModeSymlink == 0 {
			out.Path, out.Mode = next, mode
			continue
		}
		text, err := os.Readlink(next)
		if err != nil {
			return Resolved{}, err
		}
		if out.Links = append(out.Links, Link{onDisk(next, mode), text}); len(out.Links) > maxLinks {
			return Resolved{}, &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
		}
		from, names := split(text, out.Path)
		// Merely looking at a network share would send it the user's login.
		if link := out.Links[len(out.Links)-1].Path; !Same(filepath.VolumeName(from), filepath.VolumeName(link)) && WithinAny(link, r.Tainted) {
			return Resolved{}, &PlantedLinkError{link, text}
		}
		if from != out.Path {
			out.Path, out.Mode = from, fs.ModeDir
		}
		rest = append(names, rest...)
	}
	out.Path = onDisk(out.Path, out.Mode)
	for _, link := range out.Links {
		for _, dir := range r.Tainted {
			if Within(link.Path, dir) && !Within(out.Path, dir) {
				return Resolved{}, &PlantedLinkError{link.Path, out.Path}
			}
		}
	}
	return out, nil
}

// split returns the folder where a path starts, which for a relative one is dir, and the names that follow.
func split(path, dir string) (from string, names []string) {
	volume := filepath.VolumeName(path)
	rest := filepath.ToSlash(path[len(volume):])
	if volume != "" || strings.HasPrefix(rest, "/") {
		dir = cmp.Or(volume, filepath.VolumeName(dir)) + string(filepath.Separator)
	}
	return dir, strings.Split(rest, "/")
}

// Real is filepath.EvalSymlinks, but it agrees with Resolve: it follows junctions too, and returns the spelling on disk.
func Real(path string) (string, error) {
	if !FoldsCase {
		return filepath.EvalSymlinks(path)
	}
	if !filepath.IsAbs(path) {
		var err error
		if path, err = filepath.Abs(path); err != nil {
			return "", err
		}
	}
	found, err := Resolver{}.Resolve(path)
	return found.Path, err
}

// LeadsInto reports whether an absolute path, or the way to where it would be, lies in one of dirs.
func LeadsInto(path string, dirs []string) bool {
	for links := 0; len(dirs) > 0 && filepath.IsAbs(path) && path != filepath.Dir(path) && links < maxLinks; path = filepath.Dir(path) {
		if found, err := (Resolver{}).Resolve(path); err == nil {
			return WithinAny(found.Path, dirs) || slices.ContainsFunc(found.Links, func(l Link) bool { return WithinAny(l.Path, dirs) })
		}
		// A link whose target has yet to be made.
		if text, err := os.Readlink(path); err == nil {
			dir, _ := Real(filepath.Dir(path))
			if links++; WithinAny(dir, dirs) {
				return true
			} else if filepath.IsAbs(text) {
				dir = ""
			}
			path = filepath.Join(dir, text, "below")
		}
	}
	return false
}

// ErrTainted reports a path that a sandbox could have written.
var ErrTainted = errors.New("a sandbox can write there")

// Trusted is Resolve for what the host will run or obey: it also refuses
// whatever lies in a tainted folder.
func (r Resolver) Trusted(path string) (Resolved, error) {
	if !filepath.IsAbs(path) {
		return Resolved{}, fmt.Errorf("%s: %w", path, ErrTainted)
	}
	out, err := r.Resolve(path)
	if err == nil && WithinAny(out.Path, r.Tainted) {
		return Resolved{}, fmt.Errorf("%s: %w", path, ErrTainted)
	}
	return out, err
}

// SearchPath returns the entries of a PATH value that the host may run programs from.
func (r Resolver) SearchPath(value string) []string {
	var dirs []string
	for _, dir := range filepath.SplitList(value) {
		if slices.Contains(dirs, dir) {
			continue
		}
		if _, err := r.Trusted(dir); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Program returns the first trusted executable with this name in dirs, or "". On Windows it tries the endings in PATHEXT.
func (r Resolver) Program(dirs []string, name string) string {
	for _, dir := range dirs {
		for _, name := range programNames(name) {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err != nil || !IsProgram(path, info.Mode()) {
				continue
			}
			if _, err := r.Trusted(path); err == nil {
				return path
			}
		}
	}
	return ""
}

// JoinList is the reverse of filepath.SplitList.
func JoinList(dirs []string) string { return strings.Join(dirs, string(filepath.ListSeparator)) }
