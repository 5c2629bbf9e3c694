package inside

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/vm"
)

// An opener returns the next line.
type opener func() (io.ReadWriteCloser, error)

func openerOf(place string) (opener, error) {
	switch place {
	case vm.OnSerial:
		return openSerial, nil
	case vm.OnVsock:
		return listenOnVsock()
	case vm.OnStdio:
		// It must outlive its line for long enough to clean up.
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE, unix.SIGHUP)
		return func() (io.ReadWriteCloser, error) { return stdio{os.Stdin, os.Stdout}, nil }, nil
	}
	return nil, fmt.Errorf("there is no line at %q", place)
}

type stdio struct {
	io.ReadCloser
	io.Writer
}

// openSerial waits for the port, which the kernel adds a moment after its driver, and then for the host.
func openSerial() (io.ReadWriteCloser, error) {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		ports, _ := filepath.Glob("/sys/class/virtio-ports/*")
		for _, dir := range ports {
			if name, _ := os.ReadFile(dir + "/name"); strings.TrimSpace(string(name)) != vm.SerialName {
				continue
			}
			fd, err := unix.Open("/dev/"+filepath.Base(dir), unix.O_RDWR|unix.O_CLOEXEC, 0)
			if err != nil {
				return nil, err
			}
			for polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}; polled[0].Revents&unix.POLLOUT == 0; time.Sleep(time.Millisecond) {
				_, _ = unix.Poll(polled, 100)
			}
			return os.NewFile(uintptr(fd), "line"), nil
		}
	}
	return nil, errors.New("the kernel does not see the serial port: it needs virtio_console and virtio_mmio")
}

func listenOnVsock() (opener, error) {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: vm.VsockPort}), unix.Listen(listener, 1))
	}
	if err != nil {
		return nil, fmt.Errorf("listen on vsock: %w", err)
	}
	return func() (io.ReadWriteCloser, error) {
		for {
			fd, from, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if peer, is := from.(*unix.SockaddrVM); is && peer.CID == unix.VMADDR_CID_HOST {
				return os.NewFile(uintptr(fd), "line"), nil
			} else if err == nil {
				unix.Close(fd)
			} else if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ECONNABORTED) {
				return nil, err
			}
		}
	}, nil
}
