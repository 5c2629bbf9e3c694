package share

import "golang.org/x/sys/unix"

const (
	searchOnly           = unix.O_RDONLY
	timeNow, timeOmitted = -1, -2
)

// openFolderPath follows no link.
func openFolderPath(path string) (int, error) {
	return unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW_ANY|unix.O_CLOEXEC, 0)
}

// hold has to open the file, so it takes only the kinds for which that is harmless.
func hold(p *place) (int, error) {
	if kind := kindOf(&p.info); kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return noFD, unix.ENXIO
	}
	return reopen(p, unix.O_EVTONLY)
}

// reopen does not wait, should the host have put a pipe there this moment.
func reopen(p *place, flags int) (int, error) {
	return p.verified(unix.Openat(p.dir, p.name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0))
}

func chmod(p *place, mode uint32) error {
	if p.name == "." {
		return unix.Fchmod(p.dir, mode)
	}
	return unix.Fchmodat(p.dir, p.name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

func chown(p *place, uid, gid int) error {
	return unix.Fchownat(p.dir, p.name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}

// mknodAt refuses: macOS makes a socket only by its whole path, which could lead through a link.
func mknodAt(int, string, uint32) error { return unix.ENOTSUP }

func renameAt(fromDir int, from string, toDir int, to string, flags uint32) error {
	switch flags {
	case renameNoReplace:
		return unix.RenameatxNp(fromDir, from, toDir, to, unix.RENAME_EXCL)
	case renameExchange:
		return unix.RenameatxNp(fromDir, from, toDir, to, unix.RENAME_SWAP)
	}
	return unix.Renameat(fromDir, from, toDir, to)
}

func writeAtEnd(fd int, data []byte) (int, error) { return writeAtSize(fd, data) }

func bornAt(dir int, name string) uint64 {
	var info unix.Stat_t
	if statAt(dir, name, &info) != nil {
		return 0
	}
	return uint64(info.Btim.Nano())
}

func blockUnit(info *unix.Statfs_t) uint32 { return info.Bsize }

// onKernelFS goes by the folder that p is in, unless p is one itself.
func onKernelFS(p *place) (bool, error) {
	dir := p.dir
	if p.kind == unix.S_IFDIR {
		fd, err := hold(p)
		if err != nil {
			return false, err
		}
		defer unix.Close(fd)
		dir = fd
	}
	var info unix.Statfs_t
	err := unix.Fstatfs(dir, &info)
	return unix.ByteSliceToString(info.Fstypename[:]) == "devfs", err
}
