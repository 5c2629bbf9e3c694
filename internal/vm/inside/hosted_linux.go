package inside

import (
	"fmt"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const pulseEvery = 15 * time.Second

// serveHosted serves until the line breaks, or the machine asks this process to end.
func (p *initProcess) serveHosted(channel *link.Channel) {
	asked, broken := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(asked, unix.SIGTERM)
	go func() {
		defer close(broken)
		p.serve(channel)
	}()
	// TCP finds that a connection has broken only when it has something to send.
	go func() {
		for range time.Tick(pulseEvery) {
			fmt.Fprintln(os.Stderr)
		}
	}()
	select {
	case <-asked:
	case <-broken:
	}
	// A process that waits for a file cannot be killed until this fails the request, and would keep its cgroup.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fuse.Close()
}

// interruptible returns a file in the place of another, whose Close does not have to wait for a Read.
func interruptible(file *os.File) *os.File {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return file
	}
	defer file.Close()
	_ = unix.SetNonblock(fd, true) // or else it is as it was
	return os.NewFile(uintptr(fd), file.Name())
}
