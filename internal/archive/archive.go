// Package archive carries a file or a folder across the wall as a tar stream.
// Unpack trusts nothing in it: it follows no link, and makes no device and no setuid file.
package archive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/hutch/hutch/internal/fileinfo"
)

// top stands for the thing itself. Where it goes, and under what name, is the receiver's choice.
const top = "."

// Pack writes the file, link or folder at source. Sockets and devices in it are left out, as are the slashed paths beneath it in skip.
func Pack(to io.Writer, source string, skip ...string) error {
	source = filepath.Clean(source)
	info, err := os.Lstat(source)
	if err != nil {
		return failure("read", source, err)
	}
	above, base := filepath.Dir(source), filepath.Base(source)
	if info.IsDir() && !fileinfo.IsLink(info) {
		above, base = source, "." // Landlock grants a home, and not what it is in
	}
	parent, err := os.OpenRoot(above)
	if err != nil {
		return err
	}
	defer parent.Close()
	buffered := bufio.NewWriterSize(to, 64<<10)
	out := tar.NewWriter(buffered)
	if err := pack(out, parent, base, top, skip); err != nil {
		return err
	}
	return errors.Join(out.Close(), buffered.Flush())
}

func pack(out *tar.Writer, parent *os.Root, base, name string, skip []string) error {
	if slices.Contains(skip, name) {
		return nil
	}
	info, err := parent.Lstat(base)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	if runtime.GOOS == "windows" {
		header.Mode &= 0o755 // it calls everything writable by all
	}
	kind := info.Mode().Type()
	if fileinfo.IsLink(info) {
		kind = fs.ModeSymlink
	}
	switch kind {
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = parent.Readlink(base); err != nil {
			return err
		}
		header.Linkname = filepath.ToSlash(header.Linkname)
		return out.WriteHeader(header)
	case 0:
		file, err := parent.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if err = out.WriteHeader(header); err == nil {
			_, err = io.CopyN(out, file, header.Size)
		}
		return err
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return cmp.Or(out.WriteHeader(header), packFolder(out, parent, base, name, skip))
	}
	if name == top {
		return fmt.Errorf("%s is not a file, a folder or a link", base)
	}
	return nil
}

func packFolder(out *tar.Writer, parent *os.Root, base, name string, skip []string) error {
	dir, err := parent.OpenRoot(base)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if err := pack(out, dir, entry.Name(), path.Join(name, entry.Name()), skip); err != nil {
			return err
		}
	}
	return err
}

// failure names a path as the user knows it, not as the system call did.
func failure(verb, path string, err error) error {
	if errno, is := errors.AsType[syscall.Errno](err); is {
		err = errno
	}
	return fmt.Errorf("%s %.300s: %w", verb, path, err)
}
