package share

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	searchOnly           = unix.O_PATH
	timeNow, timeOmitted = unix.UTIME_NOW, unix.UTIME_OMIT
)

// openFolderPath follows no link.
func openFolderPath(path string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Open("/", flags, 0)
	for name := range strings.SplitSeq(path, "/") {
		if parent := fd; err == nil && name != "" {
			fd, err = unix.Openat(parent, name, flags, 0)
			unix.Close(parent)
		}
	}
	return fd, err
}

// hold refers to a file without opening it.
func hold(p *place) (int, error) {
	if p.name == "." {
		return p.verified(unix.FcntlInt(uintptr(p.dir), unix.F_DUPFD_CLOEXEC, 0))
	}
	return p.verified(unix.Openat(p.dir, p.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
}

// holding gives work a path that leads to p, whatever becomes of p's name.
func holding(p *place, work func(fd int, path string) error) error {
	fd, err := hold(p)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return work(fd, "/proc/self/fd/"+strconv.Itoa(fd))
}

// reopen does not wait for another process's lease.
func reopen(p *place, flags int) (int, error) {
	fd := noFD
	err := holding(p, func(_ int, path string) (err error) {
		fd, err = unix.Open(path, flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

func chmod(p *place, mode uint32) error {
	return holding(p, func(_ int, path string) error { return unix.Chmod(path, mode) })
}

func chown(p *place, uid, gid int) error {
	return holding(p, func(fd int, _ string) error { return unix.Fchownat(fd, "", uid, gid, unix.AT_EMPTY_PATH) })
}

func mknodAt(dir int, name string, mode uint32) error { return unix.Mknodat(dir, name, mode, 0) }

func renameAt(fromDir int, from string, toDir int, to string, flags uint32) error {
	if flags == 0 {
		return unix.Renameat(fromDir, from, toDir, to)
	}
	return unix.Renameat2(fromDir, from, toDir, to, uint(flags))
}

func writeAtEnd(fd int, data []byte) (int, error) {
	n, err := unix.Pwritev2(fd, [][]byte{data}, 0, unix.RWF_APPEND)
	if errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.ENOSYS) {
		return writeAtSize(fd, data)
	}
	return n, err
}

// bornAt is 0 where the file system does not say.
func bornAt(dir int, name string) uint64 {
	var info unix.Statx_t
	if name == "." {
		name = ""
	}
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BTIME, &info) != nil || info.Mask&unix.STATX_BTIME == 0 {
		return 0
	}
	return uint64(info.Btime.Sec)*1e9 + uint64(info.Btime.Nsec)
}

func blockUnit(info *unix.Statfs_t) uint32 {
	if info.Frsize != 0 {
		return uint32(info.Frsize)
	}
	return uint32(info.Bsize)
}

func onKernelFS(p *place) (bool, error) {
	var info unix.Statfs_t
	err := holding(p, func(fd int, _ string) error { return unix.Fstatfs(fd, &info) })
	switch uint32(info.Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.DEBUGFS_MAGIC,
		unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.BPF_FS_MAGIC, unix.EFIVARFS_MAGIC, unix.BINFMTFS_MAGIC, unix.NSFS_MAGIC:
		return true, err
	}
	return false, err
}
