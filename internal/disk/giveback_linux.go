package disk

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// GiveBack makes uid the owner of what others have made or taken in some folders since a time. It follows no link.
// What another had before, and has gone on writing, is left with all that is in it: it may be a database's.
func GiveBack(dirs []string, uid, gid int, since time.Time) {
	// Files are stamped by a clock that lags.
	g := giving{uid, gid, since.Add(-50 * time.Millisecond)}
	for _, dir := range dirs {
		g.walk(unix.AT_FDCWD, dir, 0)
	}
}

type giving struct {
	uid, gid int
	since    time.Time
}

func (g giving) isRecent(at unix.StatxTimestamp) bool {
	return !time.Unix(at.Sec, int64(at.Nsec)).Before(g.since)
}

func (g giving) walk(parent int, name string, depth int) {
	var info unix.Statx_t
	if unix.Statx(parent, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &info) != nil {
		return
	}
	if int(info.Uid) != g.uid {
		made := info.Mask&unix.STATX_BTIME == 0 || g.isRecent(info.Btime)
		if g.isRecent(info.Ctime) && (made || !g.isRecent(info.Mtime)) {
			_ = unix.Fchownat(parent, name, g.uid, g.gid, unix.AT_SYMLINK_NOFOLLOW)
		} else if depth > 0 {
			return
		}
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR || depth > maxDepth {
		return
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		g.walk(fd, name, depth+1)
	}
}
