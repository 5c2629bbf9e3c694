//go:build linux

package landlock

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/confine"
)

// connect reaches only what the sandbox itself listens on. isShared may vouch for a socket's file.
func (s *sockets) connect(call *confine.Call, isShared func(file int) bool) error {
	t, inode, err := s.find(call)
	if err != nil || t == nil {
		return cmp.Or(err, error(unix.EISCONN))
	}
	var to unix.Sockaddr
	if t.family != unix.AF_UNIX {
		to, err = s.ownPort(call, t.family)
	} else {
		var release func()
		if to, release, err = s.ownPath(call, isShared); release != nil {
			defer release()
		}
	}
	if err != nil {
		return err
	}
	if err = t.use(func(fd int) error { return unix.Connect(fd, to) }); err == nil || errors.Is(err, unix.EINPROGRESS) {
		s.drop(inode)
	}
	return err
}

// allOwn is false of none.
func (s *sockets) allOwn(listeners []uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(listeners) > 0 && !slices.ContainsFunc(listeners, func(inode uint64) bool { return !s.listeners[inode] })
}

func (s *sockets) ownPort(call *confine.Call, family int) (unix.Sockaddr, error) {
	port, err := localPort(call, family, unix.ENETUNREACH)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	port = cmp.Or(s.moved[port], port)
	s.mu.Unlock()
	// Asked each time: the sandbox's server may have ended, and one of the host's have taken the port.
	var there []uint64
	for _, l := range capture.Listeners() {
		if l.Port == port {
			there = append(there, l.Inode)
		}
	}
	if !s.allOwn(there) {
		return nil, unix.ECONNREFUSED
	}
	return onLoopback(family, port), nil
}

func (s *sockets) ownPath(call *confine.Call, isShared func(file int) bool) (to unix.Sockaddr, release func(), err error) {
	raw, err := address(call, unix.AF_UNIX)
	if err != nil || len(raw) == 0 {
		return nil, nil, cmp.Or(err, error(unix.EINVAL))
	}
	if raw[0] == 0 {
		name := "@" + string(raw[1:])
		if !s.allOwn(abstractListeners(name)) {
			return nil, nil, unix.ECONNREFUSED
		}
		return &unix.SockaddrUnix{Name: name}, nil, nil
	}
	file, err := call.Open(unix.AT_FDCWD, unix.ByteSliceToString(raw), true)
	if err != nil {
		return nil, nil, err
	}
	release = func() { unix.Close(file) }
	var info unix.Stat_t
	s.mu.Lock()
	listened := unix.Fstat(file, &info) == nil && s.files[[2]uint64{info.Dev, info.Ino}] != nil
	s.mu.Unlock()
	if !listened && !isShared(file) {
		return nil, release, unix.EACCES
	}
	return &unix.SockaddrUnix{Name: selfPath(file)}, release, nil
}
