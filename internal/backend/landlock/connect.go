//go:build linux

package landlock

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/confine"
)

// connect reaches only what the sandbox itself listens on. isShared may vouch for a socket's file.
func (s *sockets) connect(call *confine.Call, isShared func(file int) bool) error {
	t, inode, err := s.find(call)
	if err != nil || t == nil {
		return cmp.Or(err, error(unix.EISCONN))
	}
	var to unix.Sockaddr
	if t.family == unix.AF_INET {
		to, err = s.ownPort(call)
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

func (s *sockets) ownPort(call *confine.Call) (unix.Sockaddr, error) {
	port, err := localPort(call, unix.ENETUNREACH)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	port = cmp.Or(s.moved[port], port)
	s.mu.Unlock()
	// Asked each time: the sandbox's server may have ended, and one of the host's have taken the port.
	if !s.allOwn(tcpListeners(port)) {
		return nil, unix.ECONNREFUSED
	}
	return onLoopback(port), nil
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

// abstractListeners returns the inodes of those with a name, which starts with an @.
func abstractListeners(name string) (inodes []uint64) {
	const listening = "00010000"
	if strings.Contains(name, "\n") {
		return nil // its line could not be told from a forged one
	}
	table, _ := os.ReadFile("/proc/self/net/unix")
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) > 7 && fields[3] == listening && strings.HasSuffix(line, " "+strings.ReplaceAll(name, "\x00", "@")+"\n") {
			inode, _ := strconv.ParseUint(fields[6], 10, 64)
			inodes = append(inodes, inode)
		}
	}
	return inodes
}

// tcpListeners returns the inodes of those on a port. One of the sandbox's has 127.0.0.1 itself, which wins over any of IPv6.
func tcpListeners(port uint16) (inodes []uint64) {
	const requestSize, statesOffset, portOffset, inodeOffset = 56, 4, 4, 68
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return tcpListenersInProc(port)
	}
	defer conn.Close()
	request := make([]byte, requestSize)
	request[0], request[1] = unix.AF_INET, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(request[statesOffset:], 1<<unix.BPF_TCP_LISTEN)
	sockets, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
	if err != nil {
		return tcpListenersInProc(port)
	}
	for _, socket := range sockets {
		if len(socket.Data) >= inodeOffset+4 && binary.BigEndian.Uint16(socket.Data[portOffset:]) == port {
			inodes = append(inodes, uint64(binary.NativeEndian.Uint32(socket.Data[inodeOffset:])))
		}
	}
	return inodes
}

// tcpListenersInProc takes milliseconds, and is for a kernel without sock_diag(7).
func tcpListenersInProc(port uint16) (inodes []uint64) {
	const listenState = "0A"
	table, _ := os.ReadFile("/proc/self/net/tcp")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listenState && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) {
			inode, _ := strconv.ParseUint(fields[9], 10, 64)
			inodes = append(inodes, inode)
		}
	}
	return inodes
}
