//go:build unix

package link

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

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
