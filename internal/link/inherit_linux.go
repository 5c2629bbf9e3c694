package link

import (
	"errors"
	"fmt"
	"net"
	"os"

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
