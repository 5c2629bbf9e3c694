package fileinfo

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func changed(stat *syscall.Stat_t) *syscall.Timespec { return &stat.Ctim }

// Born returns when a file, or a link itself, was made. It is the zero time if that is not known.
func Born(path string) time.Time {
	var info unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &info) != nil || info.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(info.Btime.Sec, int64(info.Btime.Nsec))
}
