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

// Inherited returns the Transport that this process was started with.
func Inherited() (Transport, error) {
	return FromFiles([2]*os.File{os.NewFile(GuestStreamFD, "link"), os.NewFile(GuestDescriptorsFD, "link")})
}

// FromFiles makes a Transport from a stream socket and a packet socket, and closes them.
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
