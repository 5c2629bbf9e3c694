package fileinfo

import (
	"syscall"
	"time"
)

func changed(stat *syscall.Stat_t) *syscall.Timespec { return &stat.Ctimespec }

// Born returns when a file, or a link itself, was made. It is the zero time if that is not known.
func Born(path string) time.Time {
	var stat syscall.Stat_t
	if syscall.Lstat(path, &stat) != nil || stat.Birthtimespec.Sec <= 0 {
		return time.Time{}
	}
	return time.Unix(stat.Birthtimespec.Unix())
}
