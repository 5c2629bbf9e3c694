package filelock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/fileinfo"
)

// OpenFile is os.OpenFile, but on Windows too the file can be renamed or removed while it is open.
func OpenFile(path string, flag int, perm os.FileMode) (*os.File, error) {
	// A Root opens with FILE_SHARE_DELETE, and os.OpenFile does not.
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.OpenFile(filepath.Base(path), flag, perm)
}

// lockedByte is far past the end of any file, because Windows lets nobody else read what is locked.
func lockedByte() *windows.Overlapped { return &windows.Overlapped{OffsetHigh: 1 << 30} }

func lock(file *os.File, mode Mode) error {
	var flags uint32
	if mode&Shared == 0 {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	if mode&NoWait != 0 {
		flags |= windows.LOCKFILE_FAIL_IMMEDIATELY
	}
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrHeld
	}
	return os.NewSyscallError("LockFileEx", err)
}

// standIns is not taken from the environment, on which two processes may disagree.
var standIns = sync.OnceValues(func() (string, error) {
	dir, err := windows.KnownFolderPath(windows.FOLDERID_LocalAppData, 0)
	return filepath.Join(dir, "hutch", "locks"), err
})

// open returns a file that stands in for path. A folder cannot be locked, nor renamed while a file in it is
// open. So the stand-in lies elsewhere, and is named for the identity, which a rename keeps.
func open(path string) (*os.File, fileinfo.ID, error) {
	info, err := fileinfo.Stat(path)
	if err != nil {
		return nil, info.ID, err
	}
	dir, err := standIns()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, info.ID, fmt.Errorf("lock %s: %s", path, err.Error()) // not wrapped: path does exist
	}
	name := filepath.Join(dir, fmt.Sprintf("%x-%x", info.ID.Device, info.ID.Inode))
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(time.Millisecond) {
		file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
		beingRemoved := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
		if !beingRemoved || time.Now().After(deadline) {
			return file, info.ID, err
		}
	}
}

func release(file *os.File) error {
	// Closing alone frees a lock only when the system gets round to it.
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = windows.UnlockFileEx(windows.Handle(fd), 0, 1, 0, lockedByte()) })
	}
	err := file.Close()
	if err == nil {
		os.Remove(file.Name()) // which fails while another holder, or one that waits, has it open
	}
	return err
}
