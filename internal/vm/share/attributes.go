//go:build linux || darwin

package share

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
)

const (
	cacheSeconds = 1
	// blockSize is what programs size their buffers by.
	blockSize = 64 << 10

	setMode, setUID, setGID, setSize, setAtime, setMtime = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 4, 1 << 5
	setByHandle, setAtimeNow, setMtimeNow                = 1 << 6, 1 << 7, 1 << 8
)

func (c *call) putAttributes(p *place) {
	info, mode, links := &p.info, safeMode(p.mode(), p), uint32(widen(p.info.Nlink))
	size := uint64(info.Size)
	if p.isMadeUp() {
		switch mode, links = 0o444, 1; p.kind {
		case unix.S_IFDIR:
			mode = 0o555
		case unix.S_IFLNK:
			mode, size = 0o777, uint64(len(p.mount.Source))
		}
	}
	c.out.u64(c.devices.inodeOf(p.id), size, uint64(info.Blocks), widen(info.Atim.Sec), widen(info.Mtim.Sec), widen(info.Ctim.Sec))
	c.out.u32(uint32(info.Atim.Nsec), uint32(info.Mtim.Nsec), uint32(info.Ctim.Nsec))
	c.out.u32(p.kind|mode, links, uint32(c.owner.UID), uint32(c.owner.GID), 0, blockSize, 0)
}

func (c *call) replyAttributes(p *place) {
	c.out.u64(cacheSeconds, 0)
	c.putAttributes(p)
}

// subject finds the request's node. It gives a handle too if that is the only way to the file, or if the guest named one.
func (c *call) subject(named bool, id uint64) (place, *handle, error) {
	if h := c.handles[id]; named && h != nil && h.node.id == c.nodeID {
		p, err := h.place()
		return p, h, err
	}
	n, p, err := c.find(c.nodeID)
	if err != nil && n != nil {
		if h := n.handleFor(0); h != nil {
			p, err = h.place()
			return p, h, err
		}
	}
	return p, nil, err
}

func (c *call) getattr() error {
	p, _, err := c.subject(c.in.u64()&1 != 0, c.in.u64())
	// The guest keeps a pipe or a folder open without a handle.
	if n := c.nodes.byID[c.nodeID]; err != nil && n != nil && n.removed && n.kind != unix.S_IFREG && n.kind != unix.S_IFLNK {
		p, err = place{id: n.key, kind: n.kind, info: unix.Stat_t{Mode: 0o600}}, nil
	}
	if err == nil {
		c.replyAttributes(&p)
	}
	return cmp.Or(c.in.err(), err)
}

// setattr accepts a change of owner and does nothing: archivers make one, and every file stays the owner's.
func (c *call) setattr() error {
	valid, id, size, _ := uint32(c.in.u64()), c.in.u64(), int64(c.in.u64()), c.in.u64()
	atime, mtime, _ := int64(c.in.u64()), c.in.u64(), c.in.u64()
	atimeNanos, mtimeNanos, _, mode := c.in.u32(), c.in.u32(), c.in.u32(), c.in.u32()
	if c.in.short || valid&setAtime != 0 && atimeNanos >= 1e9 || valid&setMtime != 0 && mtimeNanos >= 1e9 {
		return unix.EINVAL
	}
	p, h, err := c.subject(valid&setByHandle != 0, id)
	if err != nil {
		return err
	} else if !p.changeable() {
		return unix.EROFS
	}
	if valid&setSize != 0 {
		if err = c.truncate(&p, h, size); valid&setMtimeNow != 0 {
			valid &^= setMtime // it has been set, and only an owner could set it again
		}
	}
	if err == nil && valid&setMode != 0 {
		err = c.changeMode(&p, h, safeMode(mode, &p))
	}
	if err == nil && valid&(setAtime|setMtime) != 0 {
		err = c.changeTimes(&p, h, []unix.Timespec{
			timeToSet(valid&setAtime != 0, valid&setAtimeNow != 0, atime, atimeNanos),
			timeToSet(valid&setMtime != 0, valid&setMtimeNow != 0, int64(mtime), mtimeNanos),
		})
	}
	if err == nil {
		err = statAt(p.dir, p.name, &p.info)
	}
	c.replyAttributes(&p)
	return err
}

func (c *call) truncate(p *place, h *handle, size int64) error {
	if h != nil && h.rights&mayWrite == 0 {
		return unix.EBADF
	} else if h != nil {
		return unix.Ftruncate(h.fd, size)
	}
	fd, err := c.openFile(p, mayWrite)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Ftruncate(fd, size)
}

func (c *call) changeMode(p *place, h *handle, mode uint32) error {
	switch kind := kindOf(&p.info); {
	case kind == unix.S_IFLNK:
		return unix.ENOTSUP
	case !c.owns(p) || kind == unix.S_IFCHR || kind == unix.S_IFBLK:
		return unix.EPERM
	case h != nil:
		return unix.Fchmod(h.fd, mode)
	}
	return chmod(p, mode)
}

func timeToSet(set, now bool, seconds int64, nanos uint32) unix.Timespec {
	if !set {
		return unix.Timespec{Nsec: timeOmitted}
	} else if now {
		return unix.Timespec{Nsec: timeNow}
	}
	spec, _ := unix.TimeToTimespec(time.Unix(seconds, int64(nanos)))
	return spec
}

func (c *call) changeTimes(p *place, h *handle, times []unix.Timespec) error {
	if touch := times[0].Nsec == timeNow && times[1].Nsec == timeNow; !c.owns(p) && (!touch || c.permit(p, mayWrite) != nil) {
		return unix.EPERM
	} else if h == nil {
		return unix.UtimesNanoAt(p.dir, p.name, times, unix.AT_SYMLINK_NOFOLLOW)
	}
	// The call for a descriptor that both systems have takes only plain times.
	var plain []unix.Timeval
	for i, old := range []unix.Timespec{p.info.Atim, p.info.Mtim} {
		switch times[i].Nsec {
		case timeOmitted:
			times[i] = old
		case timeNow:
			times[i] = unix.NsecToTimespec(time.Now().UnixNano())
		}
		plain = append(plain, unix.NsecToTimeval(times[i].Nano()))
	}
	return unix.Futimes(h.fd, plain)
}

func (c *call) readlink() error {
	_, p, err := c.find(c.nodeID)
	if err != nil {
		return err
	} else if p.kind != unix.S_IFLNK {
		return unix.EINVAL
	} else if p.isMadeUp() && p.mount.Kind == backend.Symlink {
		c.out = append(c.out, p.mount.Source...)
		return nil
	}
	text := make([]byte, maxLinkText)
	n, err := unix.Readlinkat(p.dir, p.name, text)
	c.out = append(c.out, text[:max(n, 0)]...)
	return err
}

func (c *call) statfs() error {
	p, _, err := c.subject(false, 0)
	info := unix.Statfs_t{Bsize: 4096}
	if err == nil && !p.isMadeUp() {
		err = unix.Fstatfs(p.dir, &info)
	}
	c.out.u64(info.Blocks, info.Bfree, info.Bavail, info.Files, info.Ffree)
	c.out.u32(blockUnit(&info), maxName, blockUnit(&info))
	c.out.zeros(28)
	return err
}
