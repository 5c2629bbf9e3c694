//go:build unix

package child

import (
	"cmp"
	"net"
	"os"
	"syscall"
)

const firstClientFD = 3

// Start returns the caller's end of the connection.
func (d Detached) Start() (*net.UnixConn, error) {
	attr, err := d.attributes()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	defer theirs.Close()
	command := d.command("/", attr)
	command.ExtraFiles = []*os.File{theirs}
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() { _ = command.Wait() }()
	return unixConn(ours)
}

// FirstClient is a Detached's own end of the connection. It also closes what else the process has inherited.
func FirstClient() (*net.UnixConn, error) {
	file := os.NewFile(firstClientFD, "client")
	conn, err := unixConn(file)
	file.Close()
	return conn, cmp.Or(err, CloseLeaked(firstClientFD))
}

func unixConn(file *os.File) (*net.UnixConn, error) {
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		conn.Close()
		return nil, syscall.EAFNOSUPPORT
	}
	return socket, nil
}
