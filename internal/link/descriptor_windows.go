package link

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
)

var errNoDescriptors = fmt.Errorf("pass a descriptor on Windows: %w", errors.ErrUnsupported)

// SendDescriptor fails: the unix sockets of Windows carry only bytes.
func SendDescriptor(*net.UnixConn, []byte, syscall.Conn) error { return errNoDescriptors }

// ReceiveDescriptor fails likewise.
func ReceiveDescriptor(*net.UnixConn, int) ([]byte, *os.File, error) {
	return nil, nil, errNoDescriptors
}
