package snapshot

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	permissions = 0o777
	clockLag    = time.Millisecond
	linkAdvice  = "keep the project and HUTCH_HOME on a disk that has symbolic links"
)

// clone makes a file that shares the blocks of from, which APFS can within one volume.
func clone(from *os.File, into *os.Root, name string) bool {
	dir, err := into.Open(".")
	if err != nil {
		return false
	}
	defer dir.Close()
	if unix.Fclonefileat(int(from.Fd()), int(dir.Fd()), name, unix.CLONE_NOOWNERCOPY) != nil {
		return false
	}
	// A clone of a locked file is locked, and could never be removed. Its other flags must stay: one marks compression.
	var info unix.Stat_t
	if unix.Fstat(int(from.Fd()), &info) == nil && info.Flags&(unix.UF_IMMUTABLE|unix.UF_APPEND) != 0 {
		_ = unix.Chflags(filepath.Join(into.Name(), name), int(info.Flags&unix.UF_SETTABLE&^(unix.UF_IMMUTABLE|unix.UF_APPEND)))
	}
	return true
}
