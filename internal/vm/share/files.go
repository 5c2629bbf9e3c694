//go:build linux || darwin

package share

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	mostHandles, mostReplaced = 1 << 14, 32
	createFlags               = unix.O_CREAT | unix.O_EXCL | unix.O_NOFOLLOW | unix.O_CLOEXEC
)

// handle is an open regular file. One that is made up has no fd.
type handle struct {
	id     uint64
	node   *node
	fd     int
	file   identity
	mount  *mount
	rights uint32
	// changeable means that its place was, and that no Seal has come since.
	changeable bool
	// users counts the guest, and each request that is using fd without the lock.
	users int
}

// place describes the file without its name.
func (h *handle) place() (place, error) {
	p := place{dir: h.fd, name: ".", id: h.file, kind: unix.S_IFREG, mount: h.mount, readOnly: !h.changeable}
	if p.isMadeUp() {
		return p, nil
	}
	return p, p.stat()
}

func (h *handle) letGo() {
	if h.users--; h.users == 0 {
		closeFD(h.fd)
	}
}

// handleFor returns a handle that has these rights, or nil.
func (n *node) handleFor(rights uint32) (found *handle) {
	for h := range n.handles {
		if rights&^h.rights == 0 && (found == nil || h.rights > found.rights) {
			found = h
		}
	}
	return found
}

func (s *Server) addHandle(id uint64, n *node, p *place, fd int, rights uint32) *handle {
	h := &handle{id: id, node: n, fd: fd, file: p.id, mount: p.mount, rights: rights, changeable: p.changeable(), users: 1}
	if n.handles == nil {
		n.handles = map[*handle]struct{}{}
	}
	s.handles[id], n.handles[h] = h, struct{}{}
	return h
}

func (s *Server) dropHandle(h *handle) {
	delete(s.handles, h.id)
	s.replaced = slices.DeleteFunc(s.replaced, func(other *handle) bool { return other == h })
	if delete(h.node.handles, h); len(h.node.handles) == 0 {
		h.node.handles = nil
	}
	s.nodes.collect(h.node)
	h.letGo()
}

func rightsFor(flags uint32) uint32 {
	rights := [...]uint32{mayRead, mayWrite, mayRead | mayWrite, mayRead | mayWrite}[flags&openAccess]
	if flags&openTruncate != 0 {
		rights |= mayWrite
	}
	return rights
}

func accessFor(rights uint32) int {
	switch rights {
	case mayRead:
		return unix.O_RDONLY
	case mayWrite:
		return unix.O_WRONLY
	}
	return unix.O_RDWR
}

// openFile opens nothing but a regular file.
func (c *call) openFile(p *place, rights uint32) (int, error) {
	if p.kind == unix.S_IFDIR {
		return noFD, unix.EISDIR
	} else if p.kind != unix.S_IFREG {
		return noFD, unix.ENXIO
	} else if err := c.permit(p, rights); err != nil || p.isMadeUp() {
		return noFD, err
	}
	fd, err := reopen(p, accessFor(rights))
	if err == nil && rights&mayWrite != 0 {
		if err = c.disarm(fd, p); err != nil {
			unix.Close(fd)
			return noFD, err
		}
	}
	return fd, err
}

func (c *call) open() error {
	flags := uint32(c.in.u64())
	if c.in.short {
		return unix.EINVAL
	} else if len(c.handles) >= c.maxHandles {
		return unix.ENFILE
	}
	n, p, err := c.find(c.nodeID)
	fd, rights := noFD, rightsFor(flags)
	if err == nil {
		fd, err = c.openFile(&p, rights)
	} else if n != nil && n.removed {
		p, fd, err = c.openAgain(n, rights)
	}
	if err == nil {
		err = truncateIfAsked(fd, flags)
	}
	if err == nil {
		c.replyHandle(n, &p, fd, rights)
	}
	return err
}

// openAgain is for /dev/fd/N, when the file has been unlinked, and for one that has just been replaced.
func (c *call) openAgain(n *node, rights uint32) (p place, fd int, err error) {
	h := n.handleFor(rights)
	if h == nil {
		return p, noFD, unix.ESTALE
	} else if p, err = h.place(); err != nil {
		return p, noFD, err
	} else if rights&mayWrite != 0 && !p.changeable() {
		return p, noFD, unix.EROFS
	}
	fd, err = unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	return p, fd, err
}

// keepReplaced holds a file that is about to be renamed over, until the guest forgets it.
// Another process may have looked it up already, and its open must not fail.
func (c *call) keepReplaced(e entry, p *place) *handle {
	n := c.nodes.byEntry[e]
	if n == nil || n.key != p.id || len(c.handles) >= c.maxHandles {
		return nil
	}
	fd, err := c.openFile(p, mayRead)
	if err != nil {
		return nil
	} else if len(c.replaced) == mostReplaced {
		c.dropHandle(c.replaced[0])
	}
	h := c.addHandle(c.newID(), n, p, fd, mayRead)
	c.replaced = append(c.replaced, h)
	return h
}

// truncateIfAsked closes fd if it fails.
func truncateIfAsked(fd int, flags uint32) (err error) {
	if flags&openTruncate != 0 {
		if err = unix.Ftruncate(fd, 0); err != nil {
			unix.Close(fd)
		}
	}
	return err
}

// replyHandle sets no flag, so the guest drops the data that it had of the file.
func (c *call) replyHandle(n *node, p *place, fd int, rights uint32) {
	id := c.newID()
	c.addHandle(id, n, p, fd, rights)
	c.out.u64(id, 0)
}

func (c *call) create() error {
	flags, mode := c.in.u32(), c.in.u32()&0o777
	c.in.take(8)
	if len(c.handles) >= c.maxHandles {
		return unix.ENFILE
	}
	e, f, err := c.vacancy(unix.S_IFREG)
	fd, rights := noFD, rightsFor(flags)
	if err == nil {
		fd, err = unix.Openat(f.fd, e.name, accessFor(rights)|createFlags, mode)
	}
	if errors.Is(err, unix.EEXIST) && flags&openExclusive == 0 {
		return unix.ESTALE // it has come since the guest looked, which then looks again and opens it
	} else if err != nil {
		return err
	}
	p, err := c.adopt(f, e.name, unix.S_IFREG|mode)
	if err != nil {
		unix.Close(fd)
		return err
	} else if fd, err = p.verified(fd, nil); err != nil {
		return err
	}
	n, err := c.replyNew(e, &p)
	if err != nil {
		unix.Close(fd)
		return err
	}
	c.replyHandle(n, &p, fd, rights)
	return nil
}

// using runs slow work on an open file, while other requests go on.
func (c *call) using(id uint64, rights uint32, work func(fd int) error) error {
	h := c.handles[id]
	switch {
	case c.in.short:
		return unix.EINVAL
	case h == nil:
		return unix.ESTALE
	case rights&^h.rights != 0:
		return unix.EBADF
	case rights&mayWrite != 0 && !h.changeable:
		return unix.EROFS
	case h.fd == noFD:
		return nil
	}
	h.users++
	defer h.letGo()
	c.mu.Unlock()
	defer c.mu.Lock()
	return work(h.fd)
}

func (c *call) read() error {
	id, offset, size := c.in.u64(), int64(c.in.u64()), c.in.u32()
	if size > maxData {
		return unix.EINVAL
	}
	return c.using(id, mayRead, func(fd int) error {
		// The guest takes a short read for the end of the file.
		c.out = make(writer, outHeaderSize, outHeaderSize+size)
		for len(c.out) < cap(c.out) {
			n, err := unix.Pread(fd, c.out[len(c.out):cap(c.out)], offset)
			if err != nil || n == 0 {
				return err
			}
			c.out, offset = c.out[:len(c.out)+n], offset+int64(n)
		}
		return nil
	})
}

func (c *call) write() error {
	const fromCache = 1
	id, offset, size, how, _, flags := c.in.u64(), int64(c.in.u64()), c.in.u32(), c.in.u32(), c.in.u64(), c.in.u64()
	data := c.in.take(size)
	return c.using(id, mayWrite, func(fd int) (err error) {
		var n int
		// The guest's idea of the end is old if the host has appended too.
		if flags&openAppend != 0 && how&fromCache == 0 {
			n, err = writeAtEnd(fd, data)
		} else {
			n, err = unix.Pwrite(fd, data, offset)
		}
		c.out.u32(uint32(n), 0)
		return err
	})
}

func (c *call) fsync() error { return c.using(c.in.u64(), 0, unix.Fsync) }

func (c *call) release() error {
	if h := c.handles[c.in.u64()]; h != nil {
		c.dropHandle(h)
	}
	return nil
}

// UnlinkedBytes returns the disk space of files that have no name left, and that the guest keeps open.
func (s *Server) UnlinkedBytes() (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counted := map[identity]bool{}
	for _, h := range s.handles {
		if p, err := h.place(); err == nil && h.changeable && p.info.Nlink == 0 && !counted[h.file] {
			counted[h.file] = true
			total += p.info.Blocks * 512
		}
	}
	return total
}

// writeAtSize appends where the system cannot do it in one step.
func writeAtSize(fd int, data []byte) (int, error) {
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return 0, err
	}
	return unix.Pwrite(fd, data, info.Size)
}
