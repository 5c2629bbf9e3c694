package capture

import (
	"bufio"
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Listening returns the TCP ports that have a listener in this network namespace.
func Listening() []uint16 {
	if ports, err := askKernel(); err == nil {
		return ports
	}
	// Each read walks the whole machine's table of connections, which takes milliseconds.
	return append(listeningIn("/proc/self/net/tcp"), listeningIn("/proc/self/net/tcp6")...)
}

// askKernel uses sock_diag(7), which a kernel may be built without.
func askKernel() (ports []uint16, err error) {
	const requestSize, statesOffset, portOffset = 56, 4, 4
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
			if len(socket.Data) >= portOffset+2 {
				ports = append(ports, binary.BigEndian.Uint16(socket.Data[portOffset:]))
			}
		}
	}
	return ports, nil
}

// listeningIn takes the top of a table, where the listeners are.
func listeningIn(table string) (ports []uint16) {
	const listenState = "0A"
	file, err := os.Open(table)
	if err != nil {
		return nil
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != listenState {
			break
		}
		_, digits, _ := strings.Cut(fields[1], ":")
		if port, err := strconv.ParseUint(digits, 16, 16); err == nil {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
