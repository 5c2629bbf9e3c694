//go:build linux || darwin

package share

import (
	"slices"

	"golang.org/x/sys/unix"
)

const mostNodes, maxDepth = 1 << 19, 2048

// node is a name that the guest has looked up. It holds no descriptor, and grants nothing.
// Each name of a file has its own, so that each is judged by its own path.
type node struct {
	id uint64
	// entry is zero for the root, and for a node whose name has gone.
	entry
	key  identity
	kind uint32
	// It is kept while the guest remembers it, or while it has children or handles.
	lookups  uint64
	children int
	handles  map[*handle]struct{}
	// removed means that the guest itself took the name away. lasting is for a mount, or the way to one.
	removed, lasting bool
}

type entry struct {
	parent *node
	name   string
}

type nodes struct {
	byID    map[uint64]*node
	byEntry map[entry]*node
}

func newNodes() nodes {
	return nodes{map[uint64]*node{rootID: {id: rootID, kind: unix.S_IFDIR, lasting: true}}, map[entry]*node{}}
}

// move gives n another entry, or none. The entry must be free.
func (t *nodes) move(n *node, to entry) {
	old := n.entry
	if n.entry = to; to.parent != nil {
		t.byEntry[to] = n
		to.parent.children++
	}
	if old.parent != nil {
		if t.byEntry[old] == n {
			delete(t.byEntry, old)
		}
		old.parent.children--
		t.collect(old.parent)
	}
}

// collect drops n if nothing needs it, and then its parents.
func (t *nodes) collect(n *node) {
	for n != nil && n.id != rootID && n.lookups == 0 && n.children == 0 && len(n.handles) == 0 {
		delete(t.byID, n.id)
		parent := n.parent
		if parent != nil {
			delete(t.byEntry, n.entry)
			parent.children--
		}
		n.entry, n = entry{}, parent
	}
}

// vacate parts an entry from its node, which lives on for whoever has it open.
func (t *nodes) vacate(e entry, removed bool) {
	if n := t.byEntry[e]; n != nil {
		n.removed = removed
		t.move(n, entry{})
	}
}

// evict makes room. The guest is told that such a node is stale, and looks the name up again.
// Files go first, since a folder may be a process's own, and a socket may be listened on.
func (t *nodes) evict(keep int) {
	for _, anyKind := range []bool{false, true} {
		for _, n := range t.byID {
			if len(t.byID) <= keep {
				return
			} else if !n.lasting && n.children == 0 && len(n.handles) == 0 && (anyKind || n.kind == unix.S_IFREG || n.kind == unix.S_IFLNK) {
				n.lookups = 0
				t.collect(n)
			}
		}
	}
}

// remember counts one lookup of p.
func (s *Server) remember(e entry, p *place) (*node, error) {
	n := s.nodes.byEntry[e]
	if n == nil || n.key != p.key() || n.kind != p.kind {
		// The parent must outlast the loss of its other children.
		e.parent.children++
		defer func() { e.parent.children-- }()
		if s.nodes.vacate(e, false); len(s.nodes.byID) >= s.maxNodes {
			s.nodes.evict(s.maxNodes - s.maxNodes/8 - 1)
		}
		if len(s.nodes.byID) >= s.maxNodes {
			return nil, unix.ENOMEM
		}
		n = &node{id: s.newID(), key: p.key(), kind: p.kind}
		s.nodes.byID[n.id] = n
		s.nodes.move(n, e)
	}
	n.lookups++
	n.lasting = p.point != nil && p.point.leads
	return n, nil
}

// locate fails with ESTALE if n's path no longer leads to n.
func (c *call) locate(n *node) (place, error) {
	var names []string
	for at := n; at.id != rootID; at = at.parent {
		if at.parent == nil && n.removed && n.kind == unix.S_IFDIR {
			return place{}, unix.ENOENT
		} else if at.parent == nil {
			return place{}, unix.ESTALE
		} else if names = append(names, at.name); len(names) > maxDepth {
			return place{}, unix.ENAMETOOLONG
		}
	}
	slices.Reverse(names)
	p, err := c.walk(names)
	if isAbsent(err) || err == nil && n.id != rootID && (p.key() != n.key || p.kind != n.kind) {
		err = unix.ESTALE
	}
	return p, err
}

// find gives the node even if it cannot be located.
func (c *call) find(id uint64) (*node, place, error) {
	n := c.nodes.byID[id]
	if n == nil {
		return nil, place{}, unix.ESTALE
	}
	p, err := c.locate(n)
	return n, p, err
}

// findEntry reads a name, and enters the folder that it is in.
func (c *call) findEntry(parent uint64) (entry, folder, error) {
	name, err := c.in.name()
	if err != nil {
		return entry{}, folder{}, err
	}
	n, p, err := c.find(parent)
	if err != nil {
		return entry{}, folder{}, err
	}
	f, err := c.enter(p)
	return entry{n, name}, f, err
}

func (c *call) lookup() error {
	e, f, err := c.findEntry(c.nodeID)
	if err != nil {
		return err
	}
	p, err := c.step(f, e.name)
	if err == nil {
		_, err = c.replyEntry(e, &p)
	}
	return err
}

// replyEntry lets the guest keep only a folder's name, so that a file that the host has replaced shows at once.
func (c *call) replyEntry(e entry, p *place) (*node, error) {
	n, err := c.remember(e, p)
	if err != nil {
		return nil, err
	}
	var keepName uint64
	if p.kind == unix.S_IFDIR {
		keepName = cacheSeconds
	}
	c.out.u64(n.id, 0, keepName, cacheSeconds, 0)
	c.putAttributes(p)
	return n, nil
}

func (s *Server) forget(id, lookups uint64) {
	n := s.nodes.byID[id]
	if n == nil {
		return
	}
	n.lookups -= min(n.lookups, lookups)
	if i := slices.IndexFunc(s.replaced, func(h *handle) bool { return h.node == n }); i >= 0 && n.lookups == 0 {
		s.dropHandle(s.replaced[i])
	}
	s.nodes.collect(n)
}

func (c *call) forgetOne() error {
	c.forget(c.nodeID, c.in.u64())
	return nil
}

func (c *call) forgetMany() error {
	for count := uint32(c.in.u64()); count > 0 && !c.in.short; count-- {
		c.forget(c.in.u64(), c.in.u64())
	}
	return nil
}
