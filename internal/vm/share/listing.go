//go:build linux || darwin

package share

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hostpath"
)

const (
	mostListings, maxListedBytes = 64, 128 << 20
	// listedOverhead is about what a name costs in memory beside its text.
	listedOverhead        = 32
	entrySize, direntSize = 128, 24
)

// listed is one name of a folder. Its offset comes from the name alone, so a listing can be dropped,
// or lost with the process, and the guest still goes on where it was.
type listed struct {
	offset uint64
	name   string
}

type listing struct {
	node  uint64
	names []listed
	bytes int
}

// listings are those that the guest is in the middle of, the oldest first.
type listings []listing

func (l *listings) drop(node uint64) {
	*l = slices.DeleteFunc(*l, func(other listing) bool { return other.node == node })
}

func (l *listings) keep(fresh listing) {
	l.drop(fresh.node)
	*l = append(*l, fresh)
	bytes := 0
	for _, other := range *l {
		bytes += other.bytes
	}
	for len(*l) > mostListings || len(*l) > 1 && bytes > maxListedBytes {
		bytes -= (*l)[0].bytes
		*l = slices.Delete(*l, 0, 1)
	}
}

func (l *listing) add(name string) {
	const firstFree = 3
	l.names = append(l.names, listed{max(hashOf(name)>>1, firstFree), name})
	l.bytes += len(name) + listedOverhead
}

func list(node uint64, f folder) (listing, error) {
	l := listing{node: node, names: []listed{{1, "."}, {2, ".."}}}
	var unseen map[string]*point
	if f.point != nil {
		unseen = maps.Clone(f.point.children)
	}
	if !f.isMadeUp() {
		fd, err := reopen(&f.place, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return l, err
		}
		dir := os.NewFile(uintptr(fd), "")
		defer dir.Close()
		for {
			names, err := dir.Readdirnames(1024)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return l, err
			} else if l.bytes > maxListedBytes {
				return l, unix.EOVERFLOW
			}
			for _, name := range names {
				if l.add(name); len(unseen) > 0 {
					delete(unseen, hostpath.Fold(name))
				}
			}
		}
	}
	for _, child := range unseen {
		if child.leads {
			l.add(child.name())
		}
	}
	slices.SortFunc(l.names, func(a, b listed) int { return cmp.Compare(a.offset, b.offset) })
	return l, nil
}

func (c *call) findListable() (*node, place, error) {
	n, p, err := c.find(c.nodeID)
	if err != nil {
		return n, p, err
	} else if p.kind != unix.S_IFDIR {
		return n, p, unix.ENOTDIR
	}
	return n, p, c.permit(&p, mayRead)
}

// opendir keeps nothing open.
func (c *call) opendir() error {
	_, p, err := c.findListable()
	if err == nil && !p.isMadeUp() {
		var fd int
		fd, err = reopen(&p, unix.O_RDONLY|unix.O_DIRECTORY)
		closeFD(fd)
	}
	c.out.u64(0, 0)
	return err
}

func (c *call) fsyncdir() error {
	_, p, err := c.findListable()
	if err != nil || !p.changeable() {
		return err
	}
	fd, err := reopen(&p, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	c.mu.Unlock()
	defer c.mu.Lock()
	return unix.Fsync(fd)
}

func (c *call) readdir(plus bool) error {
	_, offset, size := c.in.u64(), c.in.u64(), min(c.in.u32(), maxData)
	n, p, err := c.findListable()
	if err := cmp.Or(c.in.err(), err); err != nil {
		return err
	}
	f, err := c.enter(p)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(c.listings, func(l listing) bool { return l.node == n.id })
	if at < 0 || offset == 0 {
		fresh, err := list(n.id, f)
		if err != nil {
			return err
		}
		c.listings.keep(fresh)
		at = len(c.listings) - 1
	}
	names := c.listings[at].names
	next, found := slices.BinarySearchFunc(names, offset, func(l listed, offset uint64) int { return cmp.Compare(l.offset, offset) })
	for found && next < len(names) && names[next].offset == offset {
		next++
	}
	if next == len(names) {
		c.listings.drop(n.id)
	}
	for _, name := range names[next:] {
		needed := direntSize + len(name.name) + -len(name.name)&7
		if plus {
			needed += entrySize
		}
		if len(c.out)-outHeaderSize+needed > int(size) {
			break
		}
		// What has been put has been counted as looked up, so it must be sent.
		if err := c.putListed(n, f, name, plus); err != nil && len(c.out) == outHeaderSize {
			return err
		} else if err != nil {
			break
		}
	}
	return nil
}

// putListed gives a node only for a folder. The guest would look a file up again in any case.
func (c *call) putListed(n *node, f folder, l listed, plus bool) (err error) {
	p, isDot := f.place, l.name == "." || l.name == ".."
	if l.name == ".." && n.parent != nil && n.parent.id != rootID {
		p.id = n.parent.key
	} else if !isDot {
		if p, err = c.step(f, l.name); isAbsent(err) {
			return nil
		} else if err != nil {
			// It has a name, and looking that up will say what is wrong.
			p = place{id: identity{madeUpDevice, l.offset}}
		}
	}
	if plus && p.kind == unix.S_IFDIR && !isDot {
		if _, err := c.replyEntry(entry{n, l.name}, &p); err != nil {
			return err
		}
	} else if plus {
		c.out.zeros(entrySize)
	}
	c.out.u64(c.devices.inodeOf(p.id), l.offset)
	c.out.u32(uint32(len(l.name)), p.kind>>12)
	c.out = append(c.out, l.name...)
	c.out.zeros(-len(l.name) & 7)
	return nil
}
