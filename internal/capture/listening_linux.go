package capture

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listener is a TCP socket that listens. Waiting means that a connection does, for it.
type Listener struct {
	Inode   uint64
	Port    uint16
	Waiting bool
}

// Listeners returns those of this network namespace. Landlock's wall relies on none being left out.
func Listeners() []Listener {
	if all, err := askKernel(); err == nil {
		return all
	}
	return listenersInProc()
}

// Listening returns their ports.
func Listening() (ports []uint16) {
	for _, l := range Listeners() {
		ports = append(ports, l.Port)
	}
	return ports
}

// askKernel uses sock_diag(7), which a kernel may be built without.
func askKernel() (all []Listener, err error) {
	const requestSize, statesOffset, portOffset, queueOffset, inodeOffset = 56, 4, 4, 56, 68
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := make([]byte, requestSize)
		request[0], request[1] = family, unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[statesOffset:], 1<<unix.BPF_TCP_LISTEN)
		sockets, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request})
		if err != nil {
			return nil, err
		}
		for _, socket := range sockets {
			if data := socket.Data; len(data) >= inodeOffset+4 {
				all = append(all, Listener{uint64(binary.NativeEndian.Uint32(data[inodeOffset:])), binary.BigEndian.Uint16(data[portOffset:]), binary.NativeEndian.Uint32(data[queueOffset:]) > 0})
			}
		}
	}
	return all, nil
}

// listenersInProc takes milliseconds, since each read walks the whole machine's table of connections.
func listenersInProc() (all []Listener) {
	const listenState = "0A"
	four, _ := os.ReadFile("/proc/self/net/tcp")
	six, _ := os.ReadFile("/proc/self/net/tcp6")
	for line := range strings.Lines(string(four) + string(six)) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listenState {
			inode, _ := strconv.ParseUint(fields[9], 10, 64)
			port, _ := strconv.ParseUint(fields[1][strings.IndexByte(fields[1], ':')+1:], 16, 16)
			all = append(all, Listener{inode, uint16(port), !strings.HasSuffix(fields[4], ":00000000")})
		}
	}
	return all
}
