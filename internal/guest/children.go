package guest

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

// children forks and reaps every process of the sandbox.
type children struct {
	forks  chan func()
	forked chan struct{}
	cgroup *os.File
	people *people
	// threads is the limit of TypeThreads, or 0.
	threads atomic.Int64

	mu      sync.Mutex
	watched map[int]*process
	none    chan struct{} // closed while there are no children
}

// process is a child that someone waits for.
type process struct {
	pid     int
	stopped chan syscall.Signal
	exited  chan syscall.WaitStatus
	// cpu and peakRSS are set before exited is.
	cpu     time.Duration
	peakRSS int64
}

func newChildren(cgroup *os.File, people *people) *children {
	c := &children{
		forks: make(chan func()), forked: make(chan struct{}, 1), cgroup: cgroup, people: people,
		watched: map[int]*process{}, none: make(chan struct{}),
	}
	close(c.none)
	go c.reap()
	return c
}

// forkUntil does the forking for start, on the caller's thread.
func (c *children) forkUntil(done <-chan struct{}) {
	for {
		select {
		case fork := <-c.forks:
			fork()
		case <-done:
			return
		}
	}
}

func (c *children) onForkThread(do func() error) error {
	result := make(chan error)
	c.forks <- func() { result <- do() }
	return <-result
}

func (c *children) start(l launch, request link.Exec) (*process, error) {
	p, attr := &process{stopped: make(chan syscall.Signal, 1), exited: make(chan syscall.WaitStatus, 1)}, l.attr
	if attr.Sys.Ptrace = len(request.Rlimits) > 0; c.cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(c.cgroup.Fd())
	}
	err := c.onForkThread(func() (err error) {
		// Held across the fork, so the reaper cannot meet a child that is not yet watched.
		c.mu.Lock()
		defer c.mu.Unlock()
		defer lendSoftLimit(unix.RLIMIT_LOCKS, request.Mark)()
		defer lendSoftLimit(unix.RLIMIT_NPROC, c.threadLimit())()
		if p.pid, err = syscall.ForkExec(l.path, l.args, attr); err == nil {
			c.watched[p.pid] = p
			if isClosed(c.none) {
				c.none = make(chan struct{})
			}
			notify(c.forked)
		}
		return err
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

func (c *children) reap() {
	for range c.forked {
		for c.reapOne() {
		}
	}
}

// reapOne waits for one change, and reports whether there may be more.
func (c *children) reapOne() bool {
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED|syscall.WALL, &usage)
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, syscall.ECHILD) {
		if len(c.watched) == 0 && !isClosed(c.none) {
			close(c.none)
		}
		return false
	}
	switch p := c.watched[pid]; {
	case p == nil:
	case status.Stopped():
		select {
		case p.stopped <- status.StopSignal():
		default:
		}
	default:
		delete(c.watched, pid)
		p.cpu, p.peakRSS = time.Duration(usage.Utime.Nano()+usage.Stime.Nano()), usage.Maxrss<<10
		p.exited <- status
	}
	return true
}

// signal does nothing once p is reaped, when its id may be another's.
func (c *children) signal(p *process, signal syscall.Signal, group bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watched[p.pid] != p {
		return
	}
	if !group || c.people.kill(-p.pid, signal) != nil {
		_ = c.people.kill(p.pid, signal)
	}
}

func (c *children) isEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return isClosed(c.none)
}

// terminate asks the commands to end, and waits up to a second.
func (c *children) terminate() {
	c.mu.Lock()
	for pid := range c.watched {
		_ = c.people.kill(-pid, syscall.SIGTERM)
	}
	none := c.none
	c.mu.Unlock()
	select {
	case <-none:
	case <-time.After(time.Second):
	}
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

func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
