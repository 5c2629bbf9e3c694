//go:build linux

package landlock

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

const (
	// maxFresh bounds the sockets that are neither connected nor listening. Past tidyAt, the closed ones are looked for.
	maxFresh, tidyAt = 4096, 64
	firstFreePort    = 1024
)

// sockets makes the sandbox's, and keeps a twin of each until it is connected or listens.
// Docker's own filter forbids taking a descriptor from another process later.
type sockets struct {
	mu sync.Mutex
	// fresh has the twins by inode.
	fresh map[uint64]*twin
	// listeners has the inodes of those that have listened, and files their files, by device and inode. Held open, those cannot become another's.
	listeners map[uint64]bool
	files     map[[2]uint64]*os.File
	// moved has the real port for each that leads to the gate, since the host's own server may have that very one.
	moved map[uint16]uint16
	// writable reports whether the sandbox could have made an open file.
	writable func(file int) bool
}

type twin struct {
	*os.File
	family int
	// maker is the thread that it was made for, or 0 until it has arrived there.
	maker uint32
}

func newSockets(localPorts []uint16, writable func(file int) bool) *sockets {
	moved := map[uint16]uint16{}
	for _, port := range localPorts {
		moved[port] = 0
	}
	return &sockets{writable: writable, fresh: map[uint64]*twin{}, listeners: map[uint64]bool{}, files: map[[2]uint64]*os.File{}, moved: moved}
}

func (s *sockets) close() {
	for _, t := range s.fresh {
		t.Close()
	}
	for _, file := range s.files {
		file.Close()
	}
}

func (s *sockets) create(call *confine.Call) confine.Answer {
	family, kind, protocol := int(int32(call.Args[0])), int(int32(call.Args[1])), int32(call.Args[2])
	switch plain := kind &^ socketFlags; {
	case family == unix.AF_NETLINK && protocol == unix.NETLINK_ROUTE:
		return confine.Answer{GoOn: true} // Node fails without the list of interfaces
	case family != unix.AF_INET && family != unix.AF_INET6 && family != unix.AF_UNIX:
		return confine.Answer{Errno: unix.EAFNOSUPPORT}
	case plain != unix.SOCK_STREAM && (plain != unix.SOCK_SEQPACKET || family != unix.AF_UNIX):
		return confine.Answer{Errno: unix.EACCES}
	case protocol != 0 && protocol != unix.IPPROTO_TCP:
		return confine.Answer{Errno: unix.EPROTONOSUPPORT}
	}
	// It blocks until it has been wrapped, so that the runtime leaves its mode alone.
	fd, err := unix.Socket(family, kind&^socketFlags|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return confine.Outcome(err)
	}
	t, info := &twin{File: os.NewFile(uintptr(fd), "socket"), family: family}, new(unix.Stat_t)
	err = cmp.Or(unix.Fstat(fd, info), unix.SetNonblock(fd, kind&unix.SOCK_NONBLOCK != 0))
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.fresh) > 0 && len(s.fresh)%tidyAt == 0 {
		s.tidy()
	}
	if len(s.fresh) >= maxFresh {
		err = unix.ENFILE
	}
	if err != nil {
		t.Close()
		return confine.Outcome(err)
	}
	s.fresh[info.Ino] = t
	return confine.Answer{File: t.File, Flags: uint32(kind & unix.SOCK_CLOEXEC), Sent: func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.maker = call.PID
	}}
}

// tidy drops the twins of sockets that their makers have closed, which would hold their ports. It needs s.mu.
func (s *sockets) tidy() {
	open := map[uint32]map[string]bool{}
	for inode, t := range s.fresh {
		if t.maker != 0 && open[t.maker] == nil {
			open[t.maker] = descriptorsOf(t.maker)
		}
		if t.maker != 0 && !open[t.maker][fmt.Sprintf("socket:[%d]", inode)] {
			t.Close()
			delete(s.fresh, inode)
		}
	}
}

func descriptorsOf(thread uint32) map[string]bool {
	dir, open := fmt.Sprintf("/proc/%d/fd/", thread), map[string]bool{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		text, _ := os.Readlink(dir + entry.Name())
		open[text] = true
	}
	return open
}

// find returns the twin of a call's first argument, or nil.
func (s *sockets) find(call *confine.Call) (t *twin, inode uint64, err error) {
	var info unix.Stat_t
	if err := unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", call.PID, int32(call.Args[0])), &info); err != nil {
		return nil, 0, unix.EBADF
	}
	if info.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return nil, 0, unix.ENOTSOCK
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fresh[info.Ino], info.Ino, nil
}

func (s *sockets) drop(inode uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.fresh[inode]; t != nil {
		t.Close()
		delete(s.fresh, inode)
	}
}

// use lends the descriptor, which then cannot be closed and become another's.
func (t *twin) use(do func(fd int) error) (err error) {
	raw, rawErr := t.SyscallConn()
	if rawErr != nil || raw.Control(func(fd uintptr) { err = do(int(fd)) }) != nil {
		return unix.EBADF
	}
	return err
}

// address reads a call's, which is past its family.
func address(call *confine.Call, family int) ([]byte, error) {
	size := uint32(call.Args[2])
	if size < 2 || size > unix.SizeofSockaddrAny+16 || family == unix.AF_INET && size < unix.SizeofSockaddrInet4 || family == unix.AF_INET6 && size < 24 {
		return nil, unix.EINVAL
	}
	memory := call.Read(call.Args[1])[:size]
	if int(binary.NativeEndian.Uint16(memory)) != family {
		return nil, unix.EAFNOSUPPORT
	}
	return memory[2:], nil
}

// localPort fails for an address that is not this machine's own, and for ::1. A socket of IPv6 is good only for IPv4's loopback.
func localPort(call *confine.Call, family int, elsewhere unix.Errno) (uint16, error) {
	raw, err := address(call, family)
	if err != nil {
		return 0, err
	}
	addr := netip.AddrFrom4([4]byte(raw[2:]))
	if family == unix.AF_INET6 {
		addr = netip.AddrFrom16([16]byte(raw[6:])).Unmap()
	}
	if (!addr.IsLoopback() || addr.Is6()) && !addr.IsUnspecified() {
		return 0, elsewhere
	}
	return binary.BigEndian.Uint16(raw), nil
}

func onLoopback(family int, port uint16) unix.Sockaddr {
	if family == unix.AF_INET6 {
		return &unix.SockaddrInet6{Addr: loopback.As16(), Port: int(port)}
	}
	return &unix.SockaddrInet4{Addr: loopback.As4(), Port: int(port)}
}

// bind keeps a server on the loopback. Any other socket may bind itself: Landlock judges a path, and listen looks at the result.
func (s *sockets) bind(call *confine.Call, byGuest bool) confine.Answer {
	t, _, err := s.find(call)
	if err != nil || t == nil || t.family == unix.AF_UNIX {
		return confine.Answer{GoOn: true}
	}
	port, err := localPort(call, t.family, unix.EADDRNOTAVAIL)
	if err != nil {
		return confine.Outcome(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, routed := s.moved[port]
	switch {
	case routed && (!byGuest || t.family != unix.AF_INET):
		return confine.Answer{Errno: unix.EADDRINUSE}
	case routed:
		return confine.Outcome(t.use(func(fd int) error {
			err := unix.Bind(fd, onLoopback(t.family, 0))
			if name, _ := unix.Getsockname(fd); err == nil {
				s.moved[port] = uint16(name.(*unix.SockaddrInet4).Port)
			}
			return err
		}))
	case port != 0 && port < firstFreePort:
		return confine.Answer{Errno: unix.EACCES}
	}
	bind := func(fd int) error { return unix.Bind(fd, onLoopback(t.family, port)) }
	if err = t.use(bind); errors.Is(err, unix.EADDRINUSE) {
		s.tidy()
		err = t.use(bind)
	}
	if t.family == unix.AF_INET6 && errors.Is(err, unix.EINVAL) {
		err = unix.EADDRNOTAVAIL // it has asked for IPv6 only
	}
	return confine.Outcome(err)
}

func (s *sockets) listen(call *confine.Call) error {
	t, inode, err := s.find(call)
	if err != nil {
		return err
	}
	if t == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return map[bool]error{false: unix.EINVAL}[s.listeners[inode]]
	}
	if err := t.use(func(fd int) error {
		if t.family != unix.AF_UNIX {
			_ = unix.Bind(fd, onLoopback(t.family, 0)) // it fails if the socket is bound, after which its address cannot change
		}
		switch name, _ := unix.Getsockname(fd); name := name.(type) {
		case *unix.SockaddrInet4:
			if name.Addr != loopback.As4() {
				return unix.EACCES
			}
		case *unix.SockaddrInet6:
			if name.Addr != loopback.As16() {
				return unix.EACCES
			}
		case *unix.SockaddrUnix:
			defer s.adoptFile(call, fd, name.Name)
		}
		return unix.Listen(fd, int(int32(call.Args[1])))
	}); err != nil {
		return err
	}
	defer s.drop(inode)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[inode] = true
	return nil
}

// adoptFile records the file of a socket that has just begun to listen. The path may lead elsewhere by now, so a connection must prove it.
func (s *sockets) adoptFile(call *confine.Call, listener int, path string) {
	fd, err := call.Open(unix.AT_FDCWD, path, false)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), path)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || !s.writable(fd) || !leadsTo(fd, listener) {
		file.Close()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, old := range s.files {
		if now := new(unix.Stat_t); unix.Fstat(int(old.Fd()), now) != nil || now.Nlink == 0 || len(s.files) >= maxFresh {
			old.Close()
			delete(s.files, id)
		}
	}
	s.files[[2]uint64{info.Dev, info.Ino}] = file
}

// leadsTo connects to a file, sends nothing, and sees whether that arrives at listener.
func leadsTo(file, listener int) bool {
	kind, _ := unix.GetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_TYPE)
	visitor, err := unix.Socket(unix.AF_UNIX, kind|socketFlags, 0)
	if err != nil {
		return false
	}
	defer unix.Close(visitor)
	name := &unix.SockaddrUnix{Name: "@hutch-" + rand.Text()}
	if unix.Bind(visitor, name) != nil || unix.Connect(visitor, &unix.SockaddrUnix{Name: selfPath(file)}) != nil {
		return false
	}
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 0); ready < 1 {
		return false
	}
	arrived, from, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
	if err != nil {
		return false
	}
	unix.Close(arrived)
	peer, is := from.(*unix.SockaddrUnix)
	return is && peer.Name == name.Name
}
