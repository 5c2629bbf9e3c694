package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hostpath"
)

func (f Folder) mkdir(name string) error {
	return f.in(name, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) })
}

func (f Folder) makeEmpty(name string) error {
	return f.in(name, func(dir int, base string) error { return unix.Mknodat(dir, base, unix.S_IFREG|0o644, 0) })
}

func (f Folder) copyLink(from Folder, name string) error {
	return f.in(name, func(dir int, base string) error { return unix.Symlinkat(string(from.Head(name)), dir, base) })
}

func (f Folder) unlink(name string, folder bool) error {
	flags := 0
	if folder {
		flags = unix.AT_REMOVEDIR
	}
	return f.in(name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
}

func (f Folder) replace(name string, state State, blob string) error {
	return f.in(name, func(dir int, base string) error {
		_ = unix.Unlinkat(dir, draftName, 0)
		err := writeDraft(dir, state, blob)
		if crash.Point(); err == nil {
			err = unix.Renameat(dir, draftName, dir, base)
		}
		if err != nil {
			_ = unix.Unlinkat(dir, draftName, 0)
		}
		return err
	})
}

func writeDraft(dir int, state State, blob string) error {
	if state.Mode&fs.ModeSymlink != 0 {
		text, err := hostpath.ReadFile(blob, maxLinkText)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(text), dir, draftName)
	}
	from, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer from.Close()
	fd, err := unix.Openat(dir, draftName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(fd), draftName)
	_, err = io.Copy(to, from)
	// Root's files belong to whoever owns their folder, as those that its sandboxes write do.
	if folder := new(unix.Stat_t); os.Geteuid() == 0 && unix.Fstat(dir, folder) == nil {
		_ = to.Chown(int(folder.Uid), int(folder.Gid))
	}
	return errors.Join(err, to.Chmod(state.Mode.Perm()), to.Close())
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
		if to, err = descriptor(fd), t.count(c.info.size); err != nil {
			return state, err
		}
	}
	if state, err = c.pass(to, buffer); err != nil {
		return state, err
	}
	// The time stays, so that neither git nor make takes the file for new.
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(c.info.modified)}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return state, errno
	}
	if c.info, err = fstat(fd); err == nil && c.info.perm != c.mode { // the umask took some
		if err = unix.Fchmod(fd, uint32(c.mode)); err == nil {
			c.info, err = fstat(fd)
		}
	}
	return state, err
}
