package procs

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"
)

// maxPasses ends the chase after processes that fork as fast as they are found.
const maxPasses = 200

// Signal passes over those that have gone.
func (t *Table) Signal(signal syscall.Signal, pids ...int) {
	if t.System != nil {
		t.System.Signal(signal, pids...)
	} else {
		t.Source.Signal(signal, pids...)
	}
}

// Stop suspends every process that runs, and returns them for Continue. Parents
// stop first and go on last, so that no shell sees its job suspended.
func (t *Table) Stop() (stopped []int, err error) {
	for range maxPasses {
		all, _ := t.List()
		running := slices.DeleteFunc(all, func(p Process) bool {
			return strings.IndexByte("TtZX", p.State) >= 0 && (p.State != 'Z' || p.Threads == 1)
		})
		fresh := false
		for _, p := range running {
			t.Signal(Stop, p.PID)
			if !slices.Contains(stopped, p.PID) {
				stopped, fresh = append(stopped, p.PID), true
				t.awaitStop(p.PID)
			}
		}
		// One that is in the kernel still, as in vfork, stops when it comes out.
		if !fresh {
			return stopped, nil
		}
	}
	t.Continue(stopped)
	return nil, errors.New("its processes keep starting others")
}

func (t *Table) awaitStop(pid int) {
	for range 20 {
		if p, found := t.Find(pid); !found || p.State != 'S' && p.State != 'R' {
			return
		}
		time.Sleep(500 * time.Microsecond)
	}
}

// Continue undoes Stop.
func (t *Table) Continue(stopped []int) {
	backward := slices.Clone(stopped)
	slices.Reverse(backward)
	t.Signal(Continue, backward...)
}

// SignalAll signals the living processes that pick chooses, and counts them.
func (t *Table) SignalAll(pick func(Process) bool, signal syscall.Signal) int {
	var picked []int
	all, _ := t.List()
	for _, p := range all {
		if (p.State != 'Z' || p.Threads > 1) && pick(p) {
			picked = append(picked, p.PID)
		}
	}
	t.Signal(signal, picked...)
	return len(picked)
}

// End asks the chosen processes to end, and kills those that are left after grace.
func (t *Table) End(pick func(Process) bool, grace time.Duration) {
	if grace > 0 && t.SignalAll(pick, syscall.SIGTERM) == 0 {
		return
	}
	for deadline := time.Now().Add(grace); time.Now().Before(deadline) && t.SignalAll(pick, 0) > 0; {
		time.Sleep(10 * time.Millisecond)
	}
	for pass := 0; pass < maxPasses && t.SignalAll(pick, syscall.SIGKILL) > 0; pass++ {
		time.Sleep(time.Millisecond)
	}
}

// Any picks every process.
func Any(Process) bool { return true }
