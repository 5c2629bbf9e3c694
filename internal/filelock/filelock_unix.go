//go:build unix

package filelock

import (
	"errors"
	"os"
	"syscall"

	"github.com/hutch/hutch/internal/fileinfo"
)

// OpenFile is os.OpenFile, but on Windows too the file can be renamed or removed while it is open.
func OpenFile(path string, flag int, perm os.FileMode) (*os.File, error) {
	return os.OpenFile(path, flag, perm)
}

func lock(file *os.File, mode Mode) (err error) {
	how := syscall.LOCK_EX
	if mode&Shared != 0 {
		how = syscall.LOCK_SH
	}
	if mode&NoWait != 0 {
		how |= syscall.LOCK_NB
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(file.Fd()), how)
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrHeld
	}
	return err
}

func open(path string) (*os.File, fileinfo.ID, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fileinfo.ID{}, err
	}
	info, err := fileinfo.Of(file)
	if err != nil {
		file.Close()
		return nil, fileinfo.ID{}, err
	}
	return file, info.ID, nil
}

// Closing alone would leave the lock with any child that has been forked and has yet to exec.
func release(file *os.File) error {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	return file.Close()
}
