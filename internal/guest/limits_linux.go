package guest

import (
	"cmp"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
)

// lendSoftLimit sets one of the guest's own soft limits for a child to inherit, until the result is called. 0 sets none.
func lendSoftLimit(resource int, value int64) (restore func()) {
	var before unix.Rlimit
	if value == 0 || unix.Getrlimit(resource, &before) != nil {
		return func() {}
	}
	_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: min(uint64(value), before.Max), Max: before.Max})
	return func() { _ = unix.Setrlimit(resource, &before) }
}

// threadLimit adds the guest's own threads, since the kernel counts all in the user namespace.
func (c *children) threadLimit() int64 {
	limit := c.threads.Load()
	if own := new(unix.Stat_t); limit > 0 && unix.Stat("/proc/self/task", own) == nil {
		limit += int64(own.Nlink) - 2
	}
	return limit
}

// expectThreads is limitThreads before there is any process.
func (c *children) expectThreads(threads int64) error {
	c.threads.Store(threads)
	return nil
}

func (c *children) limitThreads(threads int64) error {
	c.threads.Store(threads)
	limit := uint64(c.threadLimit())
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		var now unix.Rlimit
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && unix.Prlimit(pid, unix.RLIMIT_NPROC, nil, &now) == nil {
			_ = unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: min(limit, now.Max), Max: now.Max}, nil)
		}
	}
	return nil
}

// limitAndRelease sets hard limits on a traced child, which waits before its first instruction.
// The guest cannot lend those: it could never raise its own again.
func (c *children) limitAndRelease(p *process, limits []link.Rlimit) error {
	select {
	case <-p.stopped:
	case status := <-p.exited:
		p.exited <- status
		return nil
	}
	return c.onForkThread(func() error {
		if err := c.people.asOwnerOf(p.pid, func() error { return setLimits(p.pid, limits) }); err != nil {
			c.signal(p, unix.SIGKILL, false)
			return fmt.Errorf("set its limits: %w", err)
		}
		return unix.PtraceDetach(p.pid)
	})
}

func setLimits(pid int, limits []link.Rlimit) error {
	for _, limit := range limits {
		var now unix.Rlimit
		err := unix.Prlimit(pid, limit.Resource, nil, &now)
		value := min(uint64(limit.Value), now.Max)
		if err = cmp.Or(err, unix.Prlimit(pid, limit.Resource, &unix.Rlimit{Cur: value, Max: value}, nil)); err != nil {
			return err
		}
	}
	return nil
}
