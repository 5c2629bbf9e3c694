//go:build linux || darwin

package share

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hostpath"
)

// cover says how much is taken away. The greater one wins.
type cover uint32

const (
	uncovered cover = iota
	sealed
	hidden
)

const mostMarks = 1 << 16

// markKey has a mount if the mark holds only there, as that of a shadowed file does.
type markKey struct {
	identity
	within *mount
}

// mark is a cover that stays with a file under any name.
type mark struct {
	cover cover
	// pin keeps the inode's number from going to another file. Without one, born tells them apart.
	pin  int
	born uint64
}

// Cover adds a Hide or a Seal, which also holds for files that are open. It does nothing if the target is absent.
func (s *Server) Cover(m backend.Mount) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return fs.ErrClosed
	} else if !m.IsCover() {
		return fmt.Errorf("only a cover can be added to a running sandbox: %w", errors.ErrUnsupported)
	}
	added, err := s.addCover(m)
	if added {
		s.added = append(s.added, m)
	}
	return err
}

func (s *Server) addCover(m backend.Mount) (added bool, err error) {
	names, err := namesOf(m.Target)
	if err != nil {
		return false, err
	}
	wanted := sealed
	if m.Kind == backend.Hide {
		wanted = hidden
	}
	c := &call{Server: s, byRoot: true}
	defer c.finish()
	// Any other failure may pass, so the path is covered all the same.
	if p, err := c.walk(names); isAbsent(err) || err == nil && p.point != nil && p.point.cover >= wanted {
		return false, nil
	} else if len(s.added) >= mostMarks {
		return false, errors.New("there are too many covers")
	}
	reachable := s.reachableHandles()
	at := s.top
	for i, name := range names {
		// A second point for another spelling would lack the first one's mounts.
		if at.children[hostpath.Fold(name)] == nil {
			if p, _ := c.walk(names[:i+1]); p.point != nil && at.children[hostpath.Fold(p.point.name())] == p.point {
				name = p.point.name()
			}
			c.finish()
		}
		at = at.child(name)
	}
	if at.cover = max(at.cover, wanted); wanted == hidden {
		clear(at.children)
	}
	at.sealMounts()
	_, _ = c.walk(names) // it marks the file
	s.revoke(reachable)
	return true, nil
}

func (p *point) sealMounts() {
	if p.mount != nil {
		p.mount.Writable = false
	}
	for _, child := range p.children {
		child.sealMounts()
	}
}

// reachableHandles gives the open files that still have their name, and whether each may be changed.
func (s *Server) reachableHandles() map[*handle]bool {
	reachable := map[*handle]bool{}
	c := &call{Server: s, byRoot: true}
	for _, h := range s.handles {
		if p, err := c.locate(h.node); err == nil && p.id == h.file {
			reachable[h] = p.changeable()
		}
		c.finish()
	}
	return reachable
}

// revoke takes from the open files what a new cover has taken from their names, or from the files themselves.
func (s *Server) revoke(before map[*handle]bool) {
	after := s.reachableHandles()
	for _, h := range s.handles {
		_, was := before[h]
		changeable, is := after[h]
		if marked := s.marks[markKey{h.file, nil}].cover; !is && (was || marked == hidden) {
			s.dropHandle(h)
		} else if is && !changeable || !is && marked == sealed {
			h.changeable = false
		}
	}
}

func (s *Server) markOf(p *place, within *mount) cover {
	m, has := s.marks[markKey{p.id, within}]
	if has && m.pin == noFD && m.born != 0 {
		if born := bornAt(p.dir, p.name); born != 0 && born != m.born {
			return uncovered
		}
	}
	return m.cover
}

// setMark comes each time that a covered path is passed, so it also catches a file that the host has put there since.
func (s *Server) setMark(p *place, within *mount, wanted cover) {
	if s.markOf(p, within) >= wanted {
		return
	}
	key, pins := markKey{p.id, within}, 0
	for other, m := range s.marks {
		var info unix.Stat_t
		if other == key || m.pin != noFD && unix.Fstat(m.pin, &info) == nil && info.Nlink == 0 {
			closeFD(m.pin)
			delete(s.marks, other)
		} else if m.pin != noFD {
			pins++
		}
	}
	if len(s.marks) < mostMarks {
		m := mark{wanted, noFD, bornAt(p.dir, p.name)}
		if pins < s.maxHandles/4 {
			m.pin, _ = hold(p)
		}
		s.marks[key] = m
	}
}
