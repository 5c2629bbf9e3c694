//go:build linux || darwin

package share

import (
	"errors"

	"golang.org/x/sys/unix"
)

// The numbers here are those of Linux's fuse.h, whatever the host is.
const (
	inHeaderSize, outHeaderSize = 40, 16
	rootID                      = 1

	opLookup, opForget, opGetattr, opSetattr, opReadlink, opSymlink  = 1, 2, 3, 4, 5, 6
	opMknod, opMkdir, opUnlink, opRmdir, opRename, opLink            = 8, 9, 10, 11, 12, 13
	opOpen, opRead, opWrite, opStatfs, opRelease, opFsync            = 14, 15, 16, 17, 18, 20
	opInit, opOpendir, opReaddir, opReleasedir, opFsyncdir, opAccess = 26, 27, 28, 29, 30, 34
	opCreate, opInterrupt, opDestroy, opBatchForget                  = 35, 36, 38, 42
	opReaddirplus, opRename2                                         = 44, 45

	openAccess, openExclusive, openTruncate, openAppend = 3, 0x80, 0x200, 0x400
	renameNoReplace, renameExchange                     = 1, 2
)

// operations lacks flushes, locks and extended attributes: told so once, the guest stops asking.
var operations = map[uint32]func(*call) error{
	opInit: (*call).negotiate, opDestroy: acknowledge, opReleasedir: acknowledge,
	opLookup: (*call).lookup, opForget: (*call).forgetOne, opBatchForget: (*call).forgetMany,
	opGetattr: (*call).getattr, opSetattr: (*call).setattr, opReadlink: (*call).readlink, opStatfs: (*call).statfs, opAccess: (*call).access,
	opSymlink: (*call).symlink, opMknod: (*call).makeNode, opMkdir: (*call).mkdir, opCreate: (*call).create, opLink: (*call).link,
	opOpen: (*call).open, opRead: (*call).read, opWrite: (*call).write, opFsync: (*call).fsync, opRelease: (*call).release,
	opOpendir: (*call).opendir, opFsyncdir: (*call).fsyncdir,
	opReaddir:     func(c *call) error { return c.readdir(false) },
	opReaddirplus: func(c *call) error { return c.readdir(true) },
	opUnlink:      func(c *call) error { return c.remove(0) },
	opRmdir:       func(c *call) error { return c.remove(unix.AT_REMOVEDIR) },
	opRename:      func(c *call) error { return c.rename(c.in.u64(), 0) },
	opRename2:     func(c *call) error { return c.rename(c.in.u64(), uint32(c.in.u64())) },
}

func acknowledge(*call) error { return nil }

// negotiate keeps nothing, since every version that it accepts has the same layouts.
func (c *call) negotiate() error {
	const (
		major, oldestMinor, ownMinor                      = 7, 23, 31
		asyncRead, atomicTruncate, bigWrites, readdirplus = 1 << 0, 1 << 3, 1 << 5, 1 << 13
		parallelFolders, dropsSetuid, maxPages            = 1 << 18, 1 << 19, 1 << 22
		background, congested                             = 16, 12
	)
	theirMajor, theirMinor, readahead, offered := c.in.u32(), c.in.u32(), c.in.u32(), c.in.u32()
	if c.in.short || theirMajor != major || theirMinor < oldestMinor {
		return unix.EPROTO
	}
	c.out.u32(major, min(theirMinor, ownMinor), min(readahead, maxData))
	c.out.u32(offered & (asyncRead | atomicTruncate | bigWrites | readdirplus | parallelFolders | dropsSetuid | maxPages))
	c.out.u32(background|congested<<16, maxData, 1, maxData/4096)
	c.out.zeros(32)
	return nil
}

var linuxErrnos = map[unix.Errno]int32{
	unix.EPERM: 1, unix.ENOENT: 2, unix.EINTR: 4, unix.ENXIO: 6, unix.EBADF: 9, unix.EAGAIN: 11, unix.ENOMEM: 12, unix.EACCES: 13,
	unix.EBUSY: 16, unix.EEXIST: 17, unix.EXDEV: 18, unix.ENOTDIR: 20, unix.EISDIR: 21, unix.EINVAL: 22, unix.ENFILE: 23,
	unix.EMFILE: 23, unix.ETXTBSY: 26, unix.EFBIG: 27, unix.ENOSPC: 28, unix.EROFS: 30, unix.EMLINK: 31, unix.ENAMETOOLONG: 36,
	unix.ENOSYS: 38, unix.ENOTEMPTY: 39, unix.ELOOP: 40, unix.EPROTO: 71, unix.EOVERFLOW: 75, unix.EILSEQ: 84, unix.ENOTSUP: 95,
	unix.ESTALE: 116, unix.EDQUOT: 122,
}

func linuxErrno(err error) int32 {
	const inputOutput = 5
	if err == nil {
		return 0
	} else if errno, _ := errors.AsType[unix.Errno](err); linuxErrnos[errno] != 0 {
		return linuxErrnos[errno]
	}
	return inputOutput
}
