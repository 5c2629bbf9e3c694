//go:build linux || darwin

package share

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	mayExecute, mayWrite, mayRead = 1, 2, 4
	// nobody is an id that no file can have.
	nobody = ^uint32(0)
)

// rightsTo goes by the mode alone.
func (c *call) rightsTo(p *place) uint32 {
	switch mode := p.mode(); {
	case p.isMadeUp() && p.kind == unix.S_IFDIR:
		return mayRead | mayExecute
	case p.isMadeUp():
		return mayRead
	case p.info.Uid == p.mount.uid && c.asRoot && c.byRoot:
		if p.kind == unix.S_IFDIR || mode&0o111 != 0 {
			return mayRead | mayWrite | mayExecute
		}
		return mayRead | mayWrite
	case p.info.Uid == p.mount.uid:
		return mode >> 6 & 7
	case p.info.Gid == p.mount.gid || !c.asRoot && slices.Contains(c.groups, int(p.info.Gid)):
		return mode >> 3 & 7
	default:
		return mode & 7
	}
}

// permit leaves to the host's kernel what that will check.
func (c *call) permit(p *place, wanted uint32) error {
	if wanted&mayWrite != 0 && !p.changeable() {
		return unix.EROFS
	} else if c.asRoot && wanted&^c.rightsTo(p) != 0 {
		return unix.EACCES
	}
	return nil
}

// owns is false only where the host's kernel would not refuse by itself.
func (s *Server) owns(p *place) bool { return !s.asRoot || p.info.Uid == p.mount.uid }

func (c *call) access() error {
	wanted := c.in.u32() & 7
	_, p, err := c.find(c.nodeID)
	if err != nil {
		return err
	} else if err := c.permit(&p, wanted); err != nil {
		return err
	} else if wanted&^c.rightsTo(&p) != 0 {
		return unix.EACCES
	}
	return c.in.err()
}

// safeMode has no setuid or setgid. A folder keeps a setgid that it has, which only hands its group down.
func safeMode(wanted uint32, p *place) uint32 {
	if p.kind == unix.S_IFDIR {
		return wanted & (0o1777 | p.mode()&unix.S_ISGID)
	}
	return wanted & 0o777
}

// disarm comes before a write. The host's kernel would do it, but not for root.
func (s *Server) disarm(fd int, p *place) error {
	if s.asRoot && p.mode()&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return unix.Fchmod(fd, p.mode()&0o777)
	}
	return nil
}

// adopt gives what has just been made its owner, and the mode that the host's umask may have cut.
func (c *call) adopt(f folder, name string, mode uint32) (place, error) {
	p, err := c.step(f, name)
	if err != nil {
		return p, err
	} else if !p.changeable() || p.kind != mode&unix.S_IFMT || c.asRoot && !isBlank(&p) {
		return p, unix.ESTALE
	}
	// A file system that has no owners or modes refuses, and the file is as good as it can be there.
	if gid := p.mount.gid; c.asRoot && p.info.Uid == 0 && p.mount.uid != nobody {
		if f.mode()&unix.S_ISGID != 0 {
			gid = p.info.Gid
		}
		if p.mount.uid != 0 || gid != p.info.Gid {
			_ = chown(&p, int(p.mount.uid), int(gid))
		}
	}
	if mode = safeMode(mode|unix.S_ISGID, &p); p.kind != unix.S_IFLNK && mode != p.mode() {
		_ = chmod(&p, mode)
	}
	return c.step(f, name)
}

// isBlank keeps root from giving away something of worth, which another sandbox has put in the place of what was just made.
func isBlank(p *place) bool {
	if p.kind != unix.S_IFDIR {
		return p.info.Nlink <= 1 && (p.kind == unix.S_IFLNK || p.info.Size == 0)
	}
	fd, err := reopen(p, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), "")
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
