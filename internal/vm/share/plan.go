//go:build linux || darwin

package share

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
)

// point is a path that the plan names, or one above it. The guest cannot move or remove what is there.
type point struct {
	path string
	// children are keyed by hostpath.Fold of their names.
	children map[string]*point
	mount    *mount
	cover    cover
	// leads means that there is a mount here or below.
	leads bool
}

func newPoint(path string) *point { return &point{path: path, children: map[string]*point{}} }

func (p *point) name() string { return path.Base(p.path) }

// mount is a backend.Mount that is no cover.
type mount struct {
	backend.Mount
	// The source is name in fd. A folder is "." in itself, and a placeholder has no fd.
	fd   int
	name string
	kind uint32
	id   identity
	// uid and gid are whose rights the guest has here.
	uid, gid uint32
}

func namesOf(target string) ([]string, error) {
	if !path.IsAbs(target) || path.Clean(target) != target || strings.Contains(target, "\x00") {
		return nil, fmt.Errorf("%q is not a plain, absolute path", target)
	}
	return strings.FieldsFunc(target, func(r rune) bool { return r == '/' }), nil
}

func (s *Server) add(planned backend.Mount) error {
	if planned.IsCover() {
		_, err := s.addCover(planned)
		return err
	}
	names, err := namesOf(planned.Target)
	if err != nil {
		return err
	}
	m, err := s.openMount(planned)
	if err != nil {
		return err
	}
	s.mounts = append(s.mounts, m)
	if len(names) == 0 && m.kind != unix.S_IFDIR {
		return errors.New("the root must be a folder")
	}
	c := &call{Server: s, byRoot: true}
	defer c.finish()
	at := s.top
	for i, name := range names {
		if at.mount != nil && at.mount.kind != unix.S_IFDIR {
			return fmt.Errorf("%s is not a folder", at.path)
		} else if i < len(names)-1 {
			c.makeWay(names[:i], name)
		}
		at.leads, at = true, at.child(name)
	}
	at.mount, at.cover, at.leads = m, uncovered, true
	clear(at.children)
	_, _ = c.walk(names) // it marks what the mount shadows
	return nil
}

func (p *point) child(name string) *point {
	key := hostpath.Fold(name)
	if p.children[key] == nil {
		p.children[key] = newPoint(path.Join(p.path, name))
	}
	return p.children[key]
}

// makeWay puts a real folder on the way to a mount where hutch may, so that the guest can write beside the mount.
// Anywhere else, or if it fails, a made-up folder leads there.
func (c *call) makeWay(parent []string, name string) {
	defer c.finish()
	if p, err := c.walk(parent); err == nil && p.changeable() && p.mount.Kind == backend.Private {
		if f, err := c.enter(p); err == nil && unix.Mkdirat(f.fd, name, 0o700) == nil {
			_, _ = c.adopt(f, name, unix.S_IFDIR|0o755)
		}
	}
}

func (s *Server) openMount(planned backend.Mount) (*mount, error) {
	m := &mount{Mount: planned, fd: noFD}
	switch planned.Kind {
	case backend.Memory:
		m.kind = unix.S_IFDIR
	case backend.GuestFile:
		m.kind = unix.S_IFREG
	case backend.Symlink:
		m.kind = unix.S_IFLNK
	case backend.System, backend.Tool, backend.Shared, backend.Private, backend.Overlay:
		m.Writable = m.Writable && m.Kind != backend.Overlay
		if err := s.openSource(m); err != nil {
			closeFD(m.fd)
			return nil, hint.Wrap(fmt.Errorf("open %s: %w", m.Source, err), "check that it exists, and that no part of its path is a link")
		}
	default:
		return nil, fmt.Errorf("a mount of kind %d: %w", planned.Kind, errors.ErrUnsupported)
	}
	return m, nil
}

func (s *Server) openSource(m *mount) (err error) {
	if _, err := namesOf(m.Source); err != nil {
		return err
	}
	m.name = "."
	if m.fd, err = openFolderPath(m.Source); errors.Is(err, unix.ENOTDIR) {
		m.name = path.Base(m.Source)
		m.fd, err = openFolderPath(path.Dir(m.Source))
	}
	var info unix.Stat_t
	if err == nil {
		err = statAt(m.fd, m.name, &info)
	}
	if err != nil {
		return err
	}
	m.kind, m.id = kindOf(&info), identityOf(&info)
	switch {
	case m.kind == unix.S_IFLNK:
		return unix.ELOOP
	case !s.asRoot:
		m.uid, m.gid = uint32(os.Geteuid()), uint32(os.Getegid())
	case m.Kind == backend.System || m.Kind == backend.Tool:
		m.uid, m.gid = nobody, nobody
	default:
		m.uid, m.gid = info.Uid, info.Gid
	}
	return nil
}
