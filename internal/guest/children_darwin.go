package guest

import (
	"maps"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

const waitAll, maxRSSUnit = 0, 1

// zombie is SZOMB.
const zombie = 5

type childrenState struct {
	// families holds each command's id, which is that of its session or its group, while that has members.
	families map[int]*process
}

// becomeInit cannot adopt orphans: they go to launchd.
func becomeInit() error {
	// Closing a pty that the guest adopted would hang it up.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP)
	return nil
}

// hasNoChildren cannot be known of orphans.
func hasNoChildren() bool { return false }

// signalOf undoes procs.OnLinux.
func signalOf(number int) syscall.Signal {
	for s := syscall.Signal(1); s < 32; s++ {
		if int(s) != number && procs.OnLinux(s) == number {
			return s
		}
	}
	return syscall.Signal(number)
}

func (c *children) start(l launch, request link.Exec) (*process, error) {
	attr := *l.attr
	if l.attr = &attr; request.Mark != 0 {
		attr.Env = setVariable(slices.Clone(attr.Env), link.MarkVariable, strconv.FormatInt(request.Mark, 10))
	}
	if len(request.Rlimits) > 0 {
		if err := syscall.Access(l.path, unix.X_OK); err != nil {
			return nil, err
		}
		l = limited(l, request.Rlimits)
	}
	p := newProcess()
	return p, c.onForkThread(func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if err := c.fork(p, l); err != nil {
			return err
		}
		if c.families == nil {
			c.families = map[int]*process{}
			go c.forgetFamilies()
		}
		c.families[p.pid] = p
		return nil
	})
}

// forgetFamilies drops those that have died out, before their ids come round again.
func (c *children) forgetFamilies() {
	for range time.Tick(2 * time.Second) {
		c.mu.Lock()
		if len(c.families) > len(c.watched) {
			c.members()
		}
		c.mu.Unlock()
	}
}

// members returns the living processes of the families, with their descendants, and forgets each family that has none. It needs c.mu.
func (c *children) members() (pids []int) {
	all, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	if err != nil {
		// A sandbox may not see the table. The groups are still known.
		maps.DeleteFunc(c.families, func(id int, _ *process) bool { return c.people.kill(-id, 0) != nil })
		for id := range c.families {
			pids = append(pids, -id)
		}
		return pids
	}
	living, offspring := map[int]bool{}, map[int][]int{}
	for i := range all {
		// A process with the id of a command that has been reaped is a stranger.
		if pid := int(all[i].Proc.P_pid); c.watched[pid] == nil {
			delete(c.families, pid)
		}
	}
	for i := range all {
		pid, parent, group := int(all[i].Proc.P_pid), int(all[i].Eproc.Ppid), int(all[i].Eproc.Pgid)
		if pid <= 1 || all[i].Proc.P_stat == zombie {
			continue
		}
		session, _ := unix.Getsid(pid)
		// The guest's own session has the jobs of a shell whose terminal it adopted.
		if c.families[session] != nil || c.families[group] != nil || c.watched[pid] != nil || session == os.Getpid() && pid != session {
			pids, living[session], living[group] = append(pids, pid), true, true
		} else {
			offspring[parent] = append(offspring[parent], pid)
		}
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, offspring[pids[i]]...)
	}
	maps.DeleteFunc(c.families, func(id int, _ *process) bool { return !living[id] && c.watched[id] == nil })
	return pids
}

// killAll returns once no process that it can find is left, or after two seconds if one will not die.
func (c *children) killAll() {
	const pause, attempts = 5 * time.Millisecond, 400
	for range attempts {
		c.mu.Lock()
		pids := c.members()
		for _, pid := range pids {
			_ = c.people.kill(pid, unix.SIGKILL)
		}
		c.mu.Unlock()
		if len(pids) == 0 {
			return
		}
		time.Sleep(pause)
	}
}
