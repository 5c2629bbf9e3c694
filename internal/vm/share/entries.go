//go:build linux || darwin

package share

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

const mostStandIns = 1 << 12

// vacancy reads a name at which something of this kind may be made.
func (c *call) vacancy(kind uint32) (entry, folder, error) {
	e, f, err := c.findEntry(c.nodeID)
	if err != nil {
		return e, f, err
	}
	return e, f, c.checkVacant(f, e.name, kind)
}

func (c *call) checkVacant(f folder, name string, kind uint32) error {
	p, err := c.step(f, name)
	switch {
	case err == nil:
		return unix.EEXIST
	case !errors.Is(err, unix.ENOENT):
		return err
	// The host has removed what was there. A folder that only held a cover may come back.
	case p.point != nil && (p.point.cover != uncovered || p.point.leads || kind != unix.S_IFDIR):
		return unix.EROFS
	}
	return c.permit(&f.place, mayWrite)
}

// replyMade is for what has just been made.
func (c *call) replyMade(e entry, f folder, mode uint32) error {
	p, err := c.adopt(f, e.name, mode)
	if err == nil {
		_, err = c.replyNew(e, &p)
	}
	return err
}

// replyNew never gives an earlier file's node, though the host may have given its number.
func (c *call) replyNew(e entry, p *place) (*node, error) {
	e.parent.children++
	defer func() { e.parent.children-- }()
	c.nodes.vacate(e, false)
	return c.replyEntry(e, p)
}

func (c *call) mkdir() error {
	mode := uint32(c.in.u64()) & 0o1777
	e, f, err := c.vacancy(unix.S_IFDIR)
	if err != nil {
		return err
	} else if err := unix.Mkdirat(f.fd, e.name, mode); err != nil {
		return err
	}
	return c.replyMade(e, f, unix.S_IFDIR|mode)
}

func (c *call) symlink() error {
	e, f, err := c.vacancy(unix.S_IFLNK)
	text := c.in.text()
	if err := cmp.Or(err, c.in.err()); err != nil {
		return err
	} else if err := unix.Symlinkat(text, f.fd, e.name); err != nil {
		return err
	}
	return c.replyMade(e, f, unix.S_IFLNK)
}

// makeNode makes a pipe or a socket only as a name. What passes through it stays in the guest.
func (c *call) makeNode() error {
	mode := c.in.u32() & (unix.S_IFMT | 0o777)
	c.in.take(12)
	kind := mode & unix.S_IFMT
	e, f, err := c.vacancy(kind)
	if err != nil {
		return err
	} else if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return unix.EPERM
	}
	if err = c.mknod(f.fd, e.name, mode); errors.Is(err, unix.ENOTSUP) || errors.Is(err, unix.EPERM) {
		err = c.makeStandIn(f, e.name, mode)
	}
	if err != nil {
		return err
	}
	return c.replyMade(e, f, mode)
}

// makeStandIn makes an empty file, which the guest sees as the kind that the host cannot make.
func (c *call) makeStandIn(f folder, name string, mode uint32) error {
	if len(c.standIns) >= mostStandIns {
		return unix.ENOSPC
	}
	fd, err := unix.Openat(f.fd, name, unix.O_RDONLY|createFlags, mode&0o777)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err = unix.Fstat(fd, &info); err == nil && mode&unix.S_IFMT != unix.S_IFREG {
		c.standIns[identityOf(&info)] = mode & unix.S_IFMT
	}
	return err
}

func (c *call) link() error {
	_, old, oldErr := c.find(c.in.u64())
	e, f, err := c.vacancy(unix.S_IFREG)
	switch {
	case err != nil || oldErr != nil:
		return cmp.Or(oldErr, err)
	// The new name would be writable.
	case old.mount != f.mount || !old.changeable() || old.isFixed():
		return unix.EXDEV
	case old.kind == unix.S_IFDIR || !c.owns(&old):
		return unix.EPERM
	}
	if err := unix.Linkat(old.dir, old.name, f.fd, e.name, 0); err != nil {
		return err
	}
	p, err := c.step(f, e.name)
	if err == nil && p.id != old.id {
		_ = unix.Unlinkat(f.fd, e.name, 0) // the old name was given to another file meanwhile
		return unix.ESTALE
	} else if err == nil {
		_, err = c.replyNew(e, &p)
	}
	return err
}

// removable gives what is at name, if the guest may take it away from there.
func (c *call) removable(f folder, name string) (place, error) {
	p, err := c.step(f, name)
	if denied := c.permit(&f.place, mayWrite); denied != nil {
		return p, denied
	} else if p.isFixed() {
		return p, unix.EBUSY
	} else if err == nil && f.mode()&unix.S_ISVTX != 0 && !c.owns(&p) && !c.owns(&f.place) {
		return p, unix.EPERM
	}
	return p, err
}

func (c *call) remove(flags int) error {
	e, f, err := c.findEntry(c.nodeID)
	if err != nil {
		return err
	}
	p, err := c.removable(f, e.name)
	if err == nil {
		err = unix.Unlinkat(f.fd, e.name, flags)
	}
	if err == nil {
		c.noteRemoved(e, &p)
	}
	return err
}

func (c *call) noteRemoved(e entry, p *place) {
	if c.nodes.vacate(e, true); p.info.Nlink == 1 {
		delete(c.standIns, p.id)
	}
}

func (c *call) rename(newParent uint64, flags uint32) error {
	from, source, sourceErr := c.findEntry(c.nodeID)
	to, target, err := c.findEntry(newParent)
	switch {
	case err != nil || sourceErr != nil:
		return cmp.Or(sourceErr, err)
	case flags > renameExchange:
		return unix.EINVAL
	case source.mount != target.mount:
		return unix.EXDEV
	}
	moved, err := c.removable(source, from.name)
	if err != nil {
		return err
	}
	replaced, err := c.removable(target, to.name)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	var kept *handle
	if err == nil && flags == 0 && moved.id != replaced.id {
		kept = c.keepReplaced(to, &replaced)
	}
	if err := renameAt(source.fd, from.name, target.fd, to.name, flags); err != nil {
		if kept != nil {
			c.dropHandle(kept)
		}
		return err
	} else if from == to || moved.id == replaced.id && moved.kind != unix.S_IFDIR && moved.info.Nlink > 1 {
		return nil // between two links to one file, a rename does nothing
	}
	c.noteRenamed(from, to, &replaced, flags == renameExchange)
	return nil
}

func (c *call) noteRenamed(from, to entry, replaced *place, exchanged bool) {
	// Both folders must outlast the moment in which they have no children.
	for _, parent := range []*node{from.parent, to.parent} {
		parent.children++
		defer func() {
			parent.children--
			c.nodes.collect(parent)
		}()
	}
	moved, other := c.nodes.byEntry[from], c.nodes.byEntry[to]
	if c.nodes.vacate(from, false); exchanged {
		if other != nil {
			c.nodes.move(other, from)
		}
	} else {
		c.noteRemoved(to, replaced)
	}
	if moved != nil {
		c.nodes.move(moved, to)
	}
}
