//go:build unix

package guest

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// children forks and reaps every process of the sandbox.
type children struct {
	forks  chan func()
	forked chan struct{}
	cgroup *os.File
	people *people

	mu      sync.Mutex
	watched map[int]*process
	none    chan struct{} // closed while there are no children
	childrenState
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

func newProcess() *process {
	return &process{stopped: make(chan syscall.Signal, 1), exited: make(chan syscall.WaitStatus, 1)}
}

// fork needs c.mu, so that the reaper cannot meet a child that is not yet watched.
func (c *children) fork(p *process, l launch) (err error) {
	if p.pid, err = syscall.ForkExec(l.path, l.args, l.attr); err == nil {
		c.watched[p.pid] = p
		if isClosed(c.none) {
			c.none = make(chan struct{})
		}
		notify(c.forked)
	}
	return err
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
	pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED|waitAll, &usage)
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
	case !status.Exited() && !status.Signaled(): // on macOS, Stopped is false of SIGSTOP
		select {
		case p.stopped <- syscall.Signal(status >> 8 & 0xff):
		default:
		}
	default:
		delete(c.watched, pid)
		p.cpu, p.peakRSS = time.Duration(usage.Utime.Nano()+usage.Stime.Nano()), usage.Maxrss*maxRSSUnit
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

// launch is what is forked.
type launch struct {
	path string
	args []string
	attr *syscall.ProcAttr
}
