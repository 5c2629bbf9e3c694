package guest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// becomeInit makes this process adopt orphans, and puts it out of its children's reach.
func becomeInit() error {
	// Not dumpable: no process inside can trace it, or open its memory, descriptors or binary.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("protect the guest: %w", err)
	}
	if os.Getpid() != 1 {
		// Closing a pty that the guest adopted would hang it up.
		signal.Notify(make(chan os.Signal, 1), unix.SIGHUP)
		return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	// The kernel drops signals that PID 1 has no handler for. Go installs one
	// for each, and most of them exit, so `kill 1` would end the sandbox.
	var defaultAction [4]uint64
	for number := unix.Signal(1); number < 32; number++ {
		switch number {
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGURG, unix.SIGPIPE: // fixed, or the runtime's own
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
		if errno != 0 {
			return fmt.Errorf("reset signal %d: %w", number, errno)
		}
	}
	return nil
}

// killDescendants kills at least every direct child. Their own children are
// then adopted, and die on the next call.
func (c *children) killDescendants() {
	if os.Getpid() == 1 {
		_ = c.people.kill(-1, unix.SIGKILL)
		return
	}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	self := strconv.Itoa(os.Getpid())
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		// The name in brackets may hold anything; the state and the parent follow it.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 2 || fields[1] != self {
			continue
		}
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil {
			_ = c.people.kill(pid, unix.SIGKILL)
		}
	}
}

func hasNoChildren() bool {
	return errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}
