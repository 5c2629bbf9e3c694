package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

// unpacker fills the top folder of a stack. Every file belongs to the user, and so none is setuid.
// It resolves each path itself, within the image, and never has the kernel follow a link.
type unpacker struct {
	stack
	top string
	// folders get their modes last, since one may be read-only.
	folders map[string]*tar.Header
	// lastAsked and lastFound spare the next entry of the same folder the resolving.
	lastAsked, lastFound string
	written              int64
}

func (s stack) unpack(archive io.Reader) error {
	u := &unpacker{stack: s, top: s[len(s)-1], folders: map[string]*tar.Header{}}
	if err := os.Mkdir(u.top, 0o755); err != nil {
		return err
	}
	entries := tar.NewReader(archive)
	for count := 0; ; count++ {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return u.finishFolders()
		}
		if err != nil {
			return err
		}
		// A sparse file is larger than its place in the archive.
		if u.written += min(header.Size, maxBytes+1); count >= maxEntries || u.written > maxBytes {
			return hint.Because(hint.TooLarge, fmt.Errorf("it has over %d files, or over %d GiB", maxEntries, maxBytes>>30), "split it into layers")
		}
		if err := u.add(header, entries); err != nil {
			if failure, onHost := errors.AsType[*fs.PathError](err); onHost {
				err = failure.Err
			}
			return fmt.Errorf("the entry %.200q: %w", header.Name, err)
		}
	}
}

// locate returns an entry's path with no link above its last part.
func (u *unpacker) locate(name string) (string, error) {
	if name = path.Clean(strings.TrimLeft(name, "/")); name == ".." || strings.HasPrefix(name, "../") {
		return "", errLeavesRoot
	}
	dir, base := path.Split("/" + name)
	if dir != u.lastAsked {
		found, leaves, err := u.resolve(dir)
		if leaves || err != nil {
			return "", cmp.Or(err, errLeavesRoot)
		}
		u.lastAsked, u.lastFound = dir, found
	}
	return path.Join(u.lastFound, base), nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name, err := u.locate(header.Name)
	if err != nil || name == "/" {
		return err
	}
	dir, base := path.Dir(name), path.Base(name)
	if err := u.makeFolder(dir); err != nil {
		return err
	}
	if base == opaqueName {
		u.lastAsked = ""
		return markOpaque(u.top + dir)
	}
	if hidden, is := strings.CutPrefix(base, whiteoutPrefix); is {
		return u.whiteOut(dir, hidden)
	}
	switch header.Typeflag {
	case tar.TypeDir:
		err := u.makeFolder(name)
		u.folders[name] = header
		return err
	case tar.TypeChar, tar.TypeBlock:
		return nil // the sandbox has a /dev of its own
	case tar.TypeLink:
		return u.link(name, header.Linkname)
	}
	if err := u.clear(name); err != nil {
		return err
	}
	switch file := u.top + name; header.Typeflag {
	case tar.TypeSymlink:
		u.lastAsked = ""
		return cmp.Or(os.Symlink(header.Linkname, file), setTime(file, header.ModTime))
	case tar.TypeFifo:
		err = unix.Mkfifo(file, 0o600)
	default:
		err = writeFile(file, content)
	}
	if err != nil {
		return err
	}
	return describe(u.top+name, header, 0o777)
}

func writeFile(file string, content io.Reader) error {
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return cmp.Or(err, out.Close())
}

// makeFolder gives one that has no entry of its own the mode that it has below.
func (u *unpacker) makeFolder(name string) error {
	if _, made := u.folders[name]; made || name == "/" {
		return nil
	}
	if err := u.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	header := &tar.Header{Mode: 0o755, ModTime: time.Now()}
	if file, info := u.find(name); file != "" && info.IsDir() {
		header, _ = tar.FileInfoHeader(info, "")
	}
	replaces := os.Remove(u.top+name) == nil
	u.folders[name] = header
	if err := os.Mkdir(u.top+name, 0o700); err != nil || !replaces {
		return err
	}
	u.lastAsked = ""
	return markOpaque(u.top + name)
}

// clear removes what an earlier entry has put at name.
func (u *unpacker) clear(name string) error {
	if _, err := os.Lstat(u.top + name); err != nil {
		return nil
	}
	if u.lastAsked = ""; u.folders[name] != nil {
		maps.DeleteFunc(u.folders, func(dir string, _ *tar.Header) bool { return dir == name || strings.HasPrefix(dir, name+"/") })
	}
	return os.RemoveAll(u.top + name)
}

// whiteOut hides what the lower layers have, but nothing of this one.
func (u *unpacker) whiteOut(dir, base string) error {
	if base == "" || base == "." || base == ".." {
		return errLeavesRoot
	}
	name := path.Join(dir, base)
	if u.lastAsked = ""; u.folders[name] != nil {
		return markOpaque(u.top + name)
	}
	// One that hides nothing would show in listings.
	if file, _ := u.find(name); file == "" || file == u.top+name {
		return nil
	}
	return unix.Mknod(u.top+name, unix.S_IFCHR, 0)
}

func markOpaque(dir string) error {
	return hint.Wrap(unix.Lsetxattr(dir, opaqueMark, []byte("y"), 0), "images need a file system with extended attributes; set HUTCH_HOME to a folder on one")
}

func (u *unpacker) link(name, target string) error {
	target, err := u.locate(target)
	if err != nil || target == name {
		return err
	}
	// First, or the target could be reached through what this replaces.
	if err := u.clear(name); err != nil {
		return err
	}
	file, info := u.find(target)
	if u.lastAsked = ""; file == "" || info.IsDir() {
		return fmt.Errorf("it is a link to %.200q, which is no file of the image", target)
	}
	return unix.Linkat(unix.AT_FDCWD, file, unix.AT_FDCWD, u.top+name, 0)
}

// describe sets what it can of a header. An image must not speak to the overlay through attributes.
func describe(file string, header *tar.Header, modes int64) error {
	for key, value := range header.PAXRecords {
		attribute, _ := strings.CutPrefix(key, "SCHILY.xattr.")
		if !strings.HasPrefix(attribute, "user.") || strings.HasPrefix(attribute, "user.overlay.") || header.Typeflag == tar.TypeFifo {
			continue
		}
		if err := unix.Lsetxattr(file, attribute, []byte(value), 0); err != nil && !errors.Is(err, unix.ENOTSUP) {
			return err
		}
	}
	return cmp.Or(unix.Chmod(file, uint32(header.Mode&modes)), setTime(file, header.ModTime))
}

func setTime(file string, to time.Time) error {
	at := unix.Timespec{Sec: to.Unix(), Nsec: int64(to.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, file, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) finishFolders() error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.folders))) {
		if err := describe(u.top+name, u.folders[name], 0o1777); err != nil {
			return err
		}
	}
	return nil
}
