package link

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/hutch/hutch/internal/testkit"
)

func TestOnlyTCPSocketsAreTaken(t *testing.T) {
	guest, next := connect(t, true)
	header := []byte(`{"Host":"dropped.test","Port":1}`)
	reader, writer, err := os.Pipe()
	testkit.Check(t, err)
	defer reader.Close()
	unixSockets, files, err := pair()
	testkit.Check(t, err)
	defer unixSockets.Close()
	for _, file := range []*os.File{writer, files[0], files[1]} {
		testkit.Check(t, errors.Join(SendDescriptor(guest.descriptors, header, file), file.Close()))
	}
	_, err = guest.descriptors.Write(header)
	testkit.Check(t, err)

	_, caught := tcpPair(t)
	testkit.Check(t, guest.HandOver(Destination{"taken.test", 1}, caught))
	if got := next().to.Host; got != "taken.test" {
		t.Errorf("the keeper took %s", got)
	}
	testkit.Check(t, reader.SetDeadline(time.Now().Add(patience)))
	if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the keeper kept the pipe open: %v", err)
	}
}

func withDescriptors(t *testing.T) (outside, inside Transport) {
	outside, files, err := pair()
	testkit.Check(t, err)
	inside, err = FromFiles(files)
	testkit.Check(t, err)
	return outside, inside
}

// pair makes a Transport, and the two files of its other end.
func pair() (Transport, [2]*os.File, error) {
	var ours, theirs [2]*os.File
	for i, kind := range []int{syscall.SOCK_STREAM, syscall.SOCK_SEQPACKET} {
		fds, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return Transport{}, theirs, err
		}
		ours[i], theirs[i] = os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link")
	}
	transport, err := FromFiles(ours)
	return transport, theirs, err
}
