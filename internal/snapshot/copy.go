package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hint"
)

func (t *taker) takeBatch(b *batch, buffer []byte) error {
	from, err := t.from.folder(b.dir)
	if err != nil {
		return err
	}
	defer from.Close()
	var to Folder
	if t.To != "" {
		if to, err = t.to.folder(b.dir); err != nil {
			return err
		}
		defer to.Close()
	}
	for i := range b.files {
		changed, err := t.take(from, to, &b.files[i], buffer)
		if err != nil {
			return fmt.Errorf("copy %s: %w", b.files[i].Path, err)
		}
		b.times = append(b.times, changed)
	}
	return nil
}

// take fills f in, and returns when the file that it stamped last changed. from and to hold the file itself.
func (t *taker) take(from, to Folder, f *File, buffer []byte) (int64, error) {
	name := path.Base(string(f.Path))
	c, err := from.content(name)
	if c == nil {
		return 0, err // a socket, or it has just gone
	}
	defer c.close()
	source := from
	switch {
	case t.To == "":
		f.State, err = c.pass(io.Discard, buffer)
	case c.mode == fs.ModeSymlink:
		text := from.Head(name)
		if err = to.in(name, func(dir int, base string) error { return unix.Symlinkat(string(text), dir, base) }); err == nil {
			f.State, err = to.State(name, unix.PathMax)
		}
		source = to
	default:
		f.State, err = t.copy(c, to, name, buffer)
		source = to
	}
	if err != nil {
		return 0, err
	}
	if c.mode != fs.ModeSymlink {
		f.Stamp = stampOf(&c.info)
	}
	if t.Borrowed[string(f.Path)] != f.ID {
		if t.To == "" {
			err = t.count(c.info.Size)
		}
		if err == nil {
			err = t.Blobs.Keep(source, name, f.ID)
		}
	}
	return c.info.Ctim.Nano(), err
}

// copy leaves the new file's details in c.info.
func (t *taker) copy(c *content, into Folder, name string, buffer []byte) (state State, err error) {
	// Never a hard link, through which the sandbox could write the user's file.
	fd, err := into.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, c.mode)
	if err != nil {
		return state, err
	}
	defer unix.Close(fd)
	to := io.Discard
	if t.noReflink.Load() || unix.IoctlFileClone(fd, int(c.Reader.(descriptor))) != nil {
		t.noReflink.Store(true)
		if to, err = descriptor(fd), t.count(c.info.Size); err != nil {
			return state, err
		}
	}
	if state, err = c.pass(to, buffer); err != nil {
		return state, err
	}
	// The time stays, so that neither git nor make takes the file for new.
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, c.info.Mtim}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return state, errno
	}
	if err = unix.Fstat(fd, &c.info); err == nil && fs.FileMode(c.info.Mode).Perm() != c.mode {
		err = errors.Join(unix.Fchmod(fd, uint32(c.mode)), unix.Fstat(fd, &c.info)) // the umask took some
	}
	return state, err
}

func (t *taker) count(bytes int64) error {
	if t.copied.Add(bytes) <= t.Limit {
		return nil
	}
	return hint.Because(hint.TooLarge, fmt.Errorf("the project is over the limit of %.3g GiB for a plain copy", float64(t.Limit)/(1<<30)),
		"raise it with --copy-limit 5GiB, or have git ignore the large folders")
}
