package archive

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/hostpath"
)

// entryCost makes a flood of empty files count towards a Limit.
const entryCost = 512

// Target says where an archive goes: into To as Name if To is a folder, and otherwise at To.
// With the Name ".", a folder's contents go into To.
type Target struct {
	To, Name string
	// Limit bounds the bytes, if it is not 0.
	Limit int64
	// Skip, if set, leaves out the entries that it picks.
	Skip func(name string) bool
}

// ErrTooLarge means that an archive is over its Target's Limit.
var ErrTooLarge = errors.New("it is over the limit")

// Unpack replaces files that exist, and merges into folders that do.
func Unpack(from io.Reader, target Target) error {
	in := tar.NewReader(from)
	header, err := in.Next()
	if err != nil {
		return err
	}
	if header.Name != top {
		return errors.New("the archive does not begin with its top")
	}
	dir, base := filepath.Split(filepath.Clean(target.To))
	if info, err := os.Stat(target.To); err == nil && info.IsDir() {
		dir, base = target.To, target.Name
	} else if strings.HasSuffix(filepath.ToSlash(target.To), "/") && header.Typeflag != tar.TypeDir {
		return fmt.Errorf("%s is not a folder", target.To)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return failure("write in", dir, err)
	}
	defer root.Close()
	// Only these are written in, so no path crosses a link.
	folders := map[string]bool{".": true}
	for total := int64(0); ; {
		name := path.Join(base, header.Name)
		if total += min(header.Size, 1<<60) + entryCost; target.Limit > 0 && total > target.Limit {
			return ErrTooLarge
		}
		switch {
		case !filepath.IsLocal(header.Name) || header.Name != top && !folders[base]:
			return fmt.Errorf("%.200q lies outside what was asked for", header.Name)
		case target.Skip != nil && target.Skip(name):
		case !hostpath.Plain(path.Clean(header.Name)) || hostpath.IsAlias(root, name):
			return fmt.Errorf("%.200q cannot be a file's name on this system", header.Name)
		case !folders[path.Dir(name)]:
			return fmt.Errorf("%.200q is not in a folder", header.Name)
		default:
			if err := place(root, name, header, in); err != nil {
				return failure("write", path.Join(dir, name), err)
			}
			folders[name] = header.Typeflag == tar.TypeDir
		}
		if header, err = in.Next(); errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(from, 1<<20)) // to learn how the sender ended
			return err
		} else if err != nil {
			return err
		}
	}
}

func place(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		if info, err := root.Lstat(name); err == nil && info.IsDir() {
			return nil
		}
		return root.Mkdir(name, mode|0o700)
	}
	// By rename, so that a copy that fails leaves the old file whole.
	draft := path.Join(path.Dir(name), ".hutch-"+rand.Text()[:8])
	var err error
	switch header.Typeflag {
	case tar.TypeSymlink:
		err = root.Symlink(header.Linkname, draft)
	case tar.TypeReg:
		var file *os.File
		if file, err = root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode); err == nil {
			_, err = io.Copy(file, content)
			err = cmp.Or(err, file.Close(), root.Chtimes(draft, time.Time{}, header.ModTime))
		}
	default:
		err = errors.New("it is not a file, a folder or a link")
	}
	if err == nil {
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft)
	}
	return err
}
