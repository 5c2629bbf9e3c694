package guest

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

const waitAll, maxRSSUnit = syscall.WALL, 1 << 10

type childrenState struct {
	// threads is the limit of TypeThreads, or 0.
	threads atomic.Int64
}

func signalOf(number int) syscall.Signal { return syscall.Signal(number) }

func (c *children) start(l launch, request link.Exec) (*process, error) {
	p, attr := newProcess(), l.attr
	if attr.Sys.Ptrace = len(request.Rlimits) > 0; c.cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(c.cgroup.Fd())
	}
	err := c.onForkThread(func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		defer lendSoftLimit(unix.RLIMIT_LOCKS, request.Mark)()
		defer lendSoftLimit(unix.RLIMIT_NPROC, c.threadLimit())()
		return c.fork(p, l)
	})
	if err == nil && c.people.Accounts == Switched {
		// The guest is under the same memory limit, and must not be the one that is killed.
		_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", p.pid), []byte("1000"), 0)
	}
	if err == nil && attr.Sys.Ptrace {
		err = c.limitAndRelease(p, request.Rlimits)
	}
	return p, err
}

func (c *children) isEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return isClosed(c.none)
}

// killAll returns once no process is left, or after two seconds if one will not die.
func (c *children) killAll() {
	const pause, attempts = 5 * time.Millisecond, 400
	for range attempts {
		c.mu.Lock()
		none := c.none
		if isClosed(none) {
			c.mu.Unlock()
			return
		}
		c.killDescendants()
		c.mu.Unlock()
		select {
		case <-none:
		case <-time.After(pause):
		}
	}
}
