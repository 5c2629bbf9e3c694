package link

import (
	"fmt"
	"net"
	"os"
)

// GuestStreamFD is where a guest that is a child process finds its Transport.
const GuestStreamFD = 3

// Inherited returns the Transport that this process was started with.
func Inherited() (Transport, error) { return FromFile(os.NewFile(GuestStreamFD, "link")) }

// FromFile makes a Transport from a stream socket, and closes it. It passes no descriptors: macOS has no packet sockets.
func FromFile(file *os.File) (Transport, error) {
	defer file.Close()
	stream, err := net.FileConn(file)
	if err != nil {
		return Transport{}, fmt.Errorf("open the link: %w", err)
	}
	return Transport{Stream: stream}, nil
}
