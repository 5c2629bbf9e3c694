//go:build linux || darwin

package share

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/vm"
)

const savedVersion = 1

// Save returns what New needs in order to go on serving the same guest. No request may be under way.
// A file that is open but has no name cannot be found again, and will be stale.
func (s *Server) Save() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, fs.ErrClosed
	}
	var w writer
	w.u32(savedVersion)
	w.u64(s.lastID)
	w.u32(uint32(len(s.mounts)))
	for _, m := range s.mounts {
		w.text(m.Target)
		w.u64(m.id.device)
	}
	w.u32(uint32(len(s.devices.order)))
	w.u64(s.devices.order...)
	w.u32(uint32(len(s.added)))
	for _, m := range s.added {
		w.u32(uint32(m.Kind))
		w.text(m.Target)
	}
	w.u32(uint32(len(s.marks)))
	for key, m := range s.marks {
		w.u64(key.device, key.inode, m.born)
		w.u32(uint32(m.cover), uint32(slices.Index(s.mounts, key.within)+1))
	}
	w.u32(uint32(len(s.standIns)))
	for id, kind := range s.standIns {
		w.u64(id.device, id.inode)
		w.u32(kind)
	}
	w.u32(uint32(len(s.nodes.byID) - 1))
	for _, n := range s.nodes.byID {
		if n.id != rootID {
			n.save(&w)
		}
	}
	w.u32(uint32(len(s.handles)))
	for _, h := range s.handles {
		w.u64(h.id, h.node.id, h.file.device, h.file.inode, bornAt(h.fd, "."))
		w.u32(h.rights)
	}
	return w, nil
}

const savedRemoved, savedLasting = 1, 2

func (n *node) save(w *writer) {
	var parent uint64
	var flags uint32
	if n.parent != nil {
		parent = n.parent.id
	}
	if n.removed {
		flags |= savedRemoved
	}
	if n.lasting {
		flags |= savedLasting
	}
	w.u64(n.id, n.key.device, n.key.inode, n.lookups, parent)
	w.u32(n.kind, flags)
	w.text(n.name)
}

// restoration trusts nothing that it reads: nodes are only names, and files are opened by today's plan.
type restoration struct {
	*Server
	reader
	// renumbered follows the devices of the mounts through a restart of the host.
	renumbered map[uint64]uint64
}

func (s *Server) restore(saved []byte) error {
	r := &restoration{s, reader{rest: saved}, map[uint64]uint64{}}
	const next = "stop the sandbox and start it again: its processes are lost, but not its files"
	if version := r.u32(); version != savedVersion {
		return hint.Wrap(fmt.Errorf("%w: the list of its open files has version %d, not %d", vm.ErrDamaged, version, savedVersion), next)
	}
	s.lastID = r.u64()
	mounts := r.takeMounts()
	s.devices.order = nil
	r.each(mostDevices, func() { s.devices.order = append(s.devices.order, r.device()) })
	var covers []backend.Mount
	r.each(mostMarks, func() { covers = append(covers, backend.Mount{Kind: backend.MountKind(r.u32()), Target: r.text()}) })
	for _, m := range covers {
		r.require(!r.short && s.Cover(m) == nil)
	}
	r.each(mostMarks, func() { r.takeMark(mounts) })
	r.each(mostStandIns, func() {
		id, kind := r.identity(), r.u32()
		r.require(kind == unix.S_IFIFO || kind == unix.S_IFSOCK)
		s.standIns[id] = kind
	})
	r.takeNodes()
	r.each(mostHandles, r.takeHandle)
	if r.short || len(r.rest) > 0 || s.lastID < rootID || s.lastID > 1<<62 {
		return hint.Wrap(fmt.Errorf("%w: the list of its open files cannot be read", vm.ErrDamaged), next)
	}
	return nil
}

func (r *restoration) require(holds bool) { r.short = r.short || !holds }

func (r *restoration) each(most uint32, take func()) {
	count := r.u32()
	for r.require(count <= most); count > 0 && !r.short; count-- {
		take()
	}
}

func (r *restoration) device() uint64 {
	device := r.u64()
	if now, known := r.renumbered[device]; known {
		return now
	}
	return device
}

func (r *restoration) identity() identity { return identity{r.device(), r.u64()} }

// takeMounts gives today's mount, or nil, for each that was saved.
func (r *restoration) takeMounts() (now []*mount) {
	r.each(mostMarks, func() {
		target, device := r.text(), r.u64()
		var found *mount
		for _, m := range r.mounts {
			if m.Target == target && m.fd != noFD {
				found = m
			}
		}
		// One mount that has not moved shows that the number still stands.
		if known, has := r.renumbered[device]; found != nil && (!has || known != device) {
			r.renumbered[device] = found.id.device
		}
		now = append(now, found)
	})
	return now
}

func (r *restoration) takeMark(mounts []*mount) {
	key, m, within := markKey{identity: r.identity()}, mark{pin: noFD, born: r.u64(), cover: cover(r.u32())}, r.u32()
	if r.require(m.cover <= hidden && uint64(within) <= uint64(len(mounts))); r.short {
		return
	} else if within > 0 {
		key.within = mounts[within-1]
	}
	if _, has := r.marks[key]; !has && (within == 0 || key.within != nil) {
		r.marks[key] = m
	}
}

func (r *restoration) takeNodes() {
	type edge struct {
		child  *node
		parent uint64
		name   string
	}
	var edges []edge
	r.each(mostNodes, func() {
		n := &node{id: r.u64(), key: r.identity(), lookups: r.u64()}
		parent, kind, flags, name := r.u64(), r.u32(), r.u32(), r.text()
		n.kind, n.removed, n.lasting = kind&unix.S_IFMT, flags&savedRemoved != 0, flags&savedLasting != 0
		r.require(n.id <= r.lastID && r.nodes.byID[n.id] == nil && (parent == 0 || checkName(name) == nil))
		if r.nodes.byID[n.id] = n; parent != 0 {
			edges = append(edges, edge{n, parent, name})
		}
	})
	// A ring of parents does no harm: no walk is longer than maxDepth.
	for _, e := range edges {
		to := entry{r.nodes.byID[e.parent], e.name}
		if r.require(to.parent != nil && r.nodes.byEntry[to] == nil); !r.short {
			r.nodes.move(e.child, to)
		}
	}
}

func (r *restoration) takeHandle() {
	id, n, file, born, rights := r.u64(), r.nodes.byID[r.u64()], r.identity(), r.u64(), r.u32()
	r.require(id <= r.lastID && r.handles[id] == nil && n != nil && rights != 0 && rights&^(mayRead|mayWrite) == 0)
	if r.short || len(r.handles) >= r.maxHandles {
		return
	}
	c := &call{Server: r.Server, byRoot: true}
	defer c.finish()
	p, err := c.locate(n)
	if err != nil || p.id != file || born != 0 && bornAt(p.dir, p.name) != born {
		return
	}
	fd, err := c.openFile(&p, rights)
	// A program may write a file that it made read-only, as git does its objects.
	if errors.Is(err, unix.EACCES) && !c.asRoot && p.changeable() && chmod(&p, p.mode()&0o777|0o600) == nil {
		fd, err = c.openFile(&p, rights)
		_ = chmod(&p, p.mode()&0o777)
	}
	if err == nil {
		r.addHandle(id, n, &p, fd, rights)
	}
}
