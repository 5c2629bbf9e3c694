package link

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// GuestStreamFD and GuestDescriptorsFD are where a guest that is a child
// process finds its Transport.
const (
	GuestStreamFD      = 3
	GuestDescriptorsFD = 4
)

// Pair makes a Transport, and the two files that a child needs for the other end.
func Pair() (Transport, [2]*os.File, error) {
	var ours, theirs [2]*os.File
	for i, kind := range [...]int{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
		fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			ours[0].Close()
			theirs[0].Close()
			return Transport{}, theirs, fmt.Errorf("make the link: %w", err)
		}
		ours[i], theirs[i] = os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link")
	}
	transport, err := FromFiles(ours)
	if err != nil {
		theirs[0].Close()
		theirs[1].Close()
	}
	return transport, theirs, err
}

// Inherited returns the Transport that this process was started with.
func Inherited() (Transport, error) {
	return FromFiles([2]*os.File{os.NewFile(GuestStreamFD, "link"), os.NewFile(GuestDescriptorsFD, "link")})
}

// FromFiles makes a Transport from the files of Pair, and closes them.
func FromFiles(files [2]*os.File) (Transport, error) {
	defer files[0].Close()
	defer files[1].Close()
	stream, err := net.FileConn(files[0])
	if err != nil {
		return Transport{}, fmt.Errorf("open the link: %w", err)
	}
	conn, err := net.FileConn(files[1])
	descriptors, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		stream.Close()
		return Transport{}, fmt.Errorf("open the link: %w", errors.Join(unix.ENOTSOCK, err))
	}
	return Transport{stream, descriptors}, nil
}

// SendDescriptor sends one message, which must not be empty, with a copy of file.
func SendDescriptor(over *net.UnixConn, message []byte, file syscall.Conn) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) {
		_, _, sendErr = over.WriteMsgUnix(message, unix.UnixRights(int(fd)), nil)
	})
	return errors.Join(err, sendErr)
}

// ReceiveDescriptor returns one message of at most limit bytes, and its file.
// The file is nil unless exactly one came.
func ReceiveDescriptor(over *net.UnixConn, limit int) ([]byte, *os.File, error) {
	message, control := make([]byte, limit), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := over.ReadMsgUnix(message, control)
	if err != nil {
		return nil, nil, err
	}
	var fds []int
	if parts, err := unix.ParseSocketControlMessage(control[:controlSize]); err == nil && len(parts) == 1 {
		fds, _ = unix.ParseUnixRights(&parts[0])
	}
	if n > 0 && len(fds) == 1 {
		return message[:n], os.NewFile(uintptr(fds[0]), "received"), nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	if n == 0 {
		return nil, nil, io.EOF
	}
	return message[:n], nil, nil
}
