// Package child starts the hutch program as a child process with a link to it.
// It serves the backends whose guest runs on this kernel.
package child

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/spawn"
)

// Process is a running child. It implements backend.Wall.
type Process struct {
	// PID stays valid until Close.
	PID       int
	transport link.Transport
	stderr    *os.File
	closing   sync.Once
}

// Start is spawn.Fork and Adopt.
func Start(program, entry string, attr *syscall.SysProcAttr) (*Process, error) {
	forked, err := spawn.Fork(program, entry, attr)
	if err != nil {
		return nil, err
	}
	return Adopt(forked)
}

// Adopt takes a child over, or else ends it.
func Adopt(forked spawn.Child) (*Process, error) {
	p := &Process{PID: forked.PID, stderr: os.NewFile(uintptr(forked.Stderr), "stderr")}
	var err error
	if p.transport, err = link.FromFiles([2]*os.File{os.NewFile(uintptr(forked.Stream), "link"), os.NewFile(uintptr(forked.Descriptors), "link")}); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Transport reaches the child.
func (p *Process) Transport() link.Transport { return p.transport }

// LastWords returns the first line that the child wrote to stderr.
func (p *Process) LastWords() string {
	_ = p.stderr.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
	text := make([]byte, 1024)
	n, _ := p.stderr.Read(text)
	line, _, _ := strings.Cut(string(text[:n]), "\n")
	return strings.TrimPrefix(line, "hutch: ")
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

// Attach is the child's side of Start. args are those after the entry's name.
func Attach(args []string) (link.Transport, error) {
	if len(args) == 0 || args[0] != strconv.Itoa(link.Version) {
		return link.Transport{}, fmt.Errorf("this program speaks version %d of the link, and its caller another", link.Version)
	}
	if err := CloseLeaked(link.GuestDescriptorsFD); err != nil {
		return link.Transport{}, err
	}
	return link.Inherited()
}

// CloseLeaked closes the descriptors above last that the user's shell left open. Those of
// the Go runtime are the ones marked close-on-exec.
func CloseLeaked(last int) error {
	dir, err := os.Open("/proc/self/fd")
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
