//go:build unix

package child

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

// Process is a running child. It implements backend.Wall.
type Process struct {
	// PID stays valid until Close.
	PID       int
	transport link.Transport
	stderr    *os.File
	closing   sync.Once
}

// LastWords returns the first line that the child wrote to stderr.
func (p *Process) LastWords() string {
	_ = p.stderr.SetReadDeadline(time.Now().Add(lastWordsPatience))
	return firstLine(p.stderr)
}

// Close kills the child. It does not wait while the kernel takes namespaces apart.
func (p *Process) Close() error {
	var err error
	p.closing.Do(func() {
		err = syscall.Kill(p.PID, syscall.SIGKILL)
		if p.transport.Stream != nil {
			p.transport.Close()
		}
		p.stderr.Close()
		go func() {
			for {
				if _, err := syscall.Wait4(p.PID, nil, 0, nil); !errors.Is(err, syscall.EINTR) {
					return
				}
			}
		}()
	})
	return err
}

// CloseLeaked closes the descriptors above last that the user's shell left open. Those of
// the Go runtime are the ones marked close-on-exec.
func CloseLeaked(last int) error {
	dir, err := os.Open(descriptorsDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > last && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	return err
}
