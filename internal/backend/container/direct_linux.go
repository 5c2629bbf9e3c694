package container

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

// Where the engine shares this kernel, the link is a socket of its own: through the engine's
// programs each message takes a millisecond, and a connection must be copied.

// directPath is there only until the guest has reported, before any other process has run.
const directPath = mount.CoverDir + "/link"

// offer is the keeper's side. A nil one offers nothing.
type offer struct {
	listener *net.UnixListener
	path     string
}

func offerDirect(covers string) *offer {
	dir, err := os.Open(covers)
	if err != nil {
		return nil
	}
	defer dir.Close()
	name := filepath.Base(directPath)
	o := &offer{path: filepath.Join(covers, name)}
	_ = os.Remove(o.path)
	// Through a descriptor, since a socket's path is at most 107 bytes.
	if o.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)}); err != nil {
		return nil
	}
	o.listener.SetUnlinkOnClose(false)
	return o
}

func (o *offer) withdraw() {
	if o != nil {
		o.listener.Close()
		_ = os.Remove(o.path)
	}
}

// accept follows a report that the guest has connected.
func (o *offer) accept() (link.Transport, error) {
	if o == nil {
		return link.Transport{}, errors.New("the guest has connected to something else")
	}
	_ = o.listener.SetDeadline(time.Now().Add(leaveTimeout))
	stream, err := o.listener.AcceptUnix()
	if err != nil {
		return link.Transport{}, err
	}
	defer stream.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return link.Transport{}, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "link"), os.NewFile(uintptr(pair[1]), "link")
	defer ours.Close()
	defer theirs.Close()
	return joinDirect(stream, ours, link.SendDescriptor(stream, []byte{0}, theirs))
}

// takeDirect is the guest's side of accept.
func takeDirect(stream *net.UnixConn) (link.Transport, error) {
	_, descriptors, err := link.ReceiveDescriptor(stream, 1)
	if descriptors == nil {
		err = cmp.Or(err, errors.New("the link did not arrive"))
	}
	return joinDirect(stream, descriptors, err)
}

func joinDirect(stream *net.UnixConn, descriptors *os.File, err error) (link.Transport, error) {
	if err != nil {
		return link.Transport{}, err
	}
	file, err := stream.File()
	if err != nil {
		return link.Transport{}, err
	}
	return link.FromFiles([2]*os.File{file, descriptors})
}
