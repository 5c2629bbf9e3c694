//go:build unix

package guest

import (
	"io"
	"os"
	"syscall"
)

func makeFIFO(path string) error { return syscall.Mkfifo(path, 0o600) }

// openFIFO opens it for writing too, so that it does not end when a writer leaves.
func openFIFO(path string) (io.ReadCloser, error) {
	// On macOS, Close would not end a read of one that package os had opened.
	fd, err := syscall.Open(path, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
