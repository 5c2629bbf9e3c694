//go:build linux

package landlock

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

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

// listener is a TCP socket of this machine's. waiting means that a connection does, for it.
type listener struct {
	inode   uint64
	port    uint16
	waiting bool
}

func tcpListeners() (all []listener) {
	const requestSize, statesOffset, portOffset, queueOffset, inodeOffset = 56, 4, 4, 56, 68
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return tcpListenersInProc()
	}
	defer conn.Close()
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := make([]byte, requestSize)
		request[0], request[1] = family, unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[statesOffset:], 1<<unix.BPF_TCP_LISTEN)
		sockets, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
		if err != nil {
			return tcpListenersInProc()
		}
		for _, socket := range sockets {
			if data := socket.Data; len(data) >= inodeOffset+4 {
				all = append(all, listener{uint64(binary.NativeEndian.Uint32(data[inodeOffset:])), binary.BigEndian.Uint16(data[portOffset:]), binary.NativeEndian.Uint32(data[queueOffset:]) > 0})
			}
		}
	}
	return all
}

// tcpListenersInProc takes milliseconds, and is for a kernel without sock_diag(7).
func tcpListenersInProc() (all []listener) {
	const listenState = "0A"
	four, _ := os.ReadFile("/proc/self/net/tcp")
	six, _ := os.ReadFile("/proc/self/net/tcp6")
	for line := range strings.Lines(string(four) + string(six)) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listenState {
			inode, _ := strconv.ParseUint(fields[9], 10, 64)
			port, _ := strconv.ParseUint(fields[1][strings.IndexByte(fields[1], ':')+1:], 16, 16)
			all = append(all, listener{inode, uint16(port), !strings.HasSuffix(fields[4], ":00000000")})
		}
	}
	return all
}
