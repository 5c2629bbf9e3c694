//go:build linux || darwin

package share

import (
	"errors"
	"hash/fnv"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/hostpath"
)

// identity tells the host's files apart.
type identity struct{ device, inode uint64 }

// madeUpDevice has all that is not on the host.
const madeUpDevice = ^uint64(0)

func identityOf(info *unix.Stat_t) identity { return identity{widen(info.Dev), info.Ino} }
func kindOf(info *unix.Stat_t) uint32       { return uint32(widen(info.Mode)) & unix.S_IFMT }

// widen is for the fields whose types differ between systems.
func widen[T int32 | int64 | uint16 | uint32 | uint64](n T) uint64 { return uint64(n) }

func hashOf(text string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(text))
	return hash.Sum64()
}

// place is what a path shows now. It is good until its call finishes.
type place struct {
	// It is name in dir. What is made up has no dir, and is empty but for the way to mounts.
	dir  int
	name string
	info unix.Stat_t
	id   identity
	// kind is the type that the guest sees.
	kind  uint32
	mount *mount
	point *point
	// readOnly is handed down to what is inside. marked means that the file itself has a cover.
	readOnly, marked bool
}

func (p *place) isMadeUp() bool   { return p.dir == noFD }
func (p *place) changeable() bool { return !p.readOnly && !p.isMadeUp() }
func (p *place) isFixed() bool    { return p.point != nil || p.marked }
func (p *place) mode() uint32     { return uint32(widen(p.info.Mode)) &^ unix.S_IFMT }

// key is what a node must still be. That of a mount, or of the way to one, outlasts the host's replacing it,
// since the guest may have mounts of its own there.
func (p *place) key() identity {
	if p.point != nil && p.point.leads {
		return p.point.identity()
	}
	return p.id
}

func (p *point) identity() identity { return identity{madeUpDevice, hashOf(p.path) >> 32} }

// makeUp turns p into an empty one.
func (p *place) makeUp(kind uint32) {
	p.dir, p.kind, p.readOnly, p.info = noFD, kind, true, unix.Stat_t{}
	if p.id.device = madeUpDevice; p.point != nil {
		p.id = p.point.identity()
	}
}

func (p *place) stat() error {
	if p.isMadeUp() {
		return unix.ENOENT
	}
	err := statAt(p.dir, p.name, &p.info)
	p.id, p.kind = identityOf(&p.info), kindOf(&p.info)
	return err
}

func statAt(dir int, name string, info *unix.Stat_t) error {
	if name == "." {
		return unix.Fstat(dir, info)
	}
	return unix.Fstatat(dir, name, info, unix.AT_SYMLINK_NOFOLLOW)
}

// verified passes on fd only if it is still p: another sandbox, or the host, may have put something else there.
func (p *place) verified(fd int, err error) (int, error) {
	var info unix.Stat_t
	if err != nil {
		return noFD, err
	} else if unix.Fstat(fd, &info) != nil || identityOf(&info) != p.id || kindOf(&info) != kindOf(&p.info) {
		unix.Close(fd)
		return noFD, unix.ESTALE
	}
	return fd, nil
}

// folder is a place whose entries can be looked at. One that is made up has no fd.
type folder struct {
	place
	fd int
}

func (c *call) enter(p place) (f folder, err error) {
	f = folder{p, noFD}
	if p.kind != unix.S_IFDIR {
		return f, unix.ENOTDIR
	} else if err := c.permit(&p, mayExecute); err != nil || p.isMadeUp() {
		return f, err
	} else if p.name == "." {
		f.fd = p.dir
	} else if f.fd, err = p.verified(unix.Openat(p.dir, p.name, searchOnly|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)); err == nil {
		c.folders = append(c.folders, f.fd)
	}
	return f, err
}

// walk is the only way to a place. It keeps one descriptor, however deep it goes.
func (c *call) walk(names []string) (place, error) {
	p, err := c.judge(place{dir: noFD, point: c.top}, unix.ENOENT)
	before := len(c.folders)
	for i := 0; i < len(names) && err == nil; i++ {
		var f folder
		if f, err = c.enter(p); err == nil {
			p, err = c.step(f, names[i])
		}
		if len(c.folders) == before+2 {
			closeFD(c.folders[before])
			c.folders = append(c.folders[:before], c.folders[before+1])
		}
	}
	return p, err
}

// step sets the place's point even if nothing is there.
func (s *Server) step(f folder, name string) (place, error) {
	p := place{dir: f.fd, name: name, mount: f.mount, readOnly: f.readOnly}
	err := p.stat()
	if f.point != nil {
		p.point = f.pointOf(&p, err == nil)
	}
	return s.judge(p, err)
}

// pointOf asks the file system too, which may take one name for another.
func (f *folder) pointOf(p *place, exists bool) *point {
	if found := f.point.children[hostpath.Fold(p.name)]; found != nil || !exists {
		return found
	}
	plain := isPlain(p.name)
	for _, child := range f.point.children {
		if name := child.name(); !plain || !isPlain(name) || strings.EqualFold(name, p.name) {
			if other := (place{dir: f.fd, name: name}); other.stat() == nil && other.id == p.id {
				return child
			}
		}
	}
	return nil
}

// isPlain reports whether only its case could make name stand for another plain one, even on a disk of Windows's.
func isPlain(name string) bool {
	return !strings.HasSuffix(name, ".") && !strings.HasSuffix(name, " ") &&
		!strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf || r == '~' || r == ':' })
}

// judge applies the plan to what the host has at p. missing says why it has nothing.
func (s *Server) judge(p place, missing error) (place, error) {
	at, exempt := p.point, false
	switch {
	case at != nil && at.mount != nil:
		if missing == nil {
			s.setMark(&p, p.mount, hidden)
		}
		m := at.mount
		p = place{dir: m.fd, name: m.name, mount: m, point: at, readOnly: !m.Writable}
		if p.isMadeUp() {
			p.makeUp(m.kind)
		} else if err := p.stat(); err != nil || p.kind != m.kind {
			return p, unix.ENOENT
		}
		// The plan has granted this very file, whatever covers it elsewhere.
		exempt = p.id == m.id
	case at != nil && (at.leads || at == s.top) && (missing != nil || p.kind != unix.S_IFDIR):
		p.makeUp(unix.S_IFDIR)
	case missing != nil:
		return p, missing
	}
	if p.isMadeUp() {
		return p, nil
	}
	var covered cover
	if at != nil && at.cover != uncovered {
		covered = at.cover
		s.setMark(&p, nil, covered)
	}
	if !exempt {
		covered = max(covered, s.markOf(&p, nil), s.markOf(&p, p.mount))
	}
	if s.devices.isKernel(&p) {
		covered = hidden
	}
	if kind := s.standIns[p.id]; kind != 0 && p.kind == unix.S_IFREG && p.info.Size == 0 {
		p.kind = kind
	}
	p.marked = covered != uncovered
	p.readOnly = p.readOnly || p.marked
	if covered == hidden && p.kind == unix.S_IFDIR {
		p.makeUp(unix.S_IFDIR)
	} else if covered == hidden {
		p.makeUp(unix.S_IFREG)
	}
	return p, nil
}

func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }
