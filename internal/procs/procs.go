// Package procs looks at a sandbox's processes and signals them. On Linux that goes through
// /proc: from outside where the kernel is the same, and otherwise by asking the guest. Elsewhere a System tells.
package procs

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// Source is a /proc in which the guest is process 1.
type Source interface {
	// Read returns the start of a file of each process that is there, or of all if none is named.
	Read(name string, pids ...int) map[int]string
	// Signal passes over those that have gone.
	Signal(signal syscall.Signal, pids ...int)
}

// System is a sandbox's processes where there is no /proc. It leaves the guest out, and calls it 1 as a Parent.
type System interface {
	// List returns them in any order, and the CPU time of those that have ended and count in no other's.
	List() (all []Process, ended time.Duration)
	Args(pid int) []string
	// Mark returns the Mark of the link.Exec that a process descends from, or 0.
	Mark(pid int) int64
	// Memory returns a process's share of the memory that no file on disk backs.
	Memory(p Process) (private, shared int64)
	// Signal passes over those that have gone, or are not the sandbox's. Besides SIGTERM and
	// SIGKILL it must know Stop and Continue, and 0, which does nothing.
	Signal(signal syscall.Signal, pids ...int)
}

// Finder is a System that can tell of one process more cheaply than of all.
type Finder interface {
	Find(pid int) (p Process, found bool)
}

// Claimer is a System that cannot read every process's mark.
type Claimer interface {
	Claim(pid int, mark int64)
}

// Table is the processes of one sandbox. One of its fields is set.
type Table struct {
	Source Source
	System System
}

// Process is one process, with its ids as they are inside.
type Process struct {
	PID, Parent int
	// State is a letter of Linux's ps(1), such as R, S, T or Z.
	State byte
	// Terminal is its controlling one, or 0. Foreground means that it may read from it.
	Terminal   int
	Foreground bool
	// CPU includes ChildCPU, which is that of the children that it has waited for.
	CPU, ChildCPU     time.Duration
	Threads, RSS, VMS int64
	// Began orders processes by age. In /proc it is in ticks since the boot.
	Began int64
}

func (t *Table) read(pid int, name string) string { return t.Source.Read(name, pid)[pid] }

// List returns every process but the guest, oldest first, and the CPU time of those that the guest has waited for.
func (t *Table) List() (all []Process, ended time.Duration) {
	if t.System != nil {
		all, ended = t.System.List()
	} else {
		for pid, stat := range t.Source.Read("stat") {
			if p, found := Parse(pid, stat); found && pid == 1 {
				ended = p.ChildCPU
			} else if found {
				all = append(all, p)
			}
		}
	}
	slices.SortFunc(all, func(a, b Process) int { return cmp.Or(cmp.Compare(a.Began, b.Began), cmp.Compare(a.PID, b.PID)) })
	return all, ended
}

// Find returns one process.
func (t *Table) Find(pid int) (p Process, found bool) {
	if t.System == nil {
		return Parse(pid, t.read(pid, "stat"))
	}
	if finder, ok := t.System.(Finder); ok {
		return finder.Find(pid)
	}
	all, _ := t.System.List()
	if i := slices.IndexFunc(all, func(p Process) bool { return p.PID == pid }); i >= 0 {
		return all[i], true
	}
	return p, false
}

// Parse reads a process's stat.
func Parse(pid int, stat string) (p Process, found bool) {
	// The name in brackets may hold anything. The fields after it are numbered from 3, as in proc(5).
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 22 {
		return p, false
	}
	number := func(field int) int64 {
		n, _ := strconv.ParseInt(fields[field-3], 10, 64)
		return n
	}
	children := time.Duration(number(16)+number(17)) * tick
	return Process{
		PID: pid, State: fields[0][0], Parent: int(number(4)), Terminal: int(number(7)), Foreground: number(5) == number(8),
		CPU: time.Duration(number(14)+number(15))*tick + children, ChildCPU: children,
		Threads: number(20), Began: number(22), VMS: number(23), RSS: number(24) * int64(os.Getpagesize()),
	}, true
}

// Args returns the start of a process's command line.
func (t *Table) Args(pid int) []string {
	if t.System != nil {
		return t.System.Args(pid)
	}
	return strings.Split(strings.TrimRight(t.read(pid, "cmdline"), "\x00"), "\x00")
}

// after returns the number that follows label in text.
func after(text, label string) (n int64, found bool) {
	_, rest, _ := strings.Cut(text, label)
	_, err := fmt.Sscan(rest, &n)
	return n, err == nil
}

// MarkLabel begins the line of /proc/PID/limits that Mark reads.
const MarkLabel = "Max file locks"

// Mark returns link.Exec's Mark, which on Linux is a process's soft limit on file locks.
func (t *Table) Mark(pid int) int64 {
	if t.System != nil {
		return t.System.Mark(pid)
	}
	mark, _ := after(t.read(pid, "limits"), MarkLabel)
	return mark
}

// Claim says that a command with this mark has just started as pid.
func (t *Table) Claim(pid int, mark int64) {
	if claimer, ok := t.System.(Claimer); ok {
		claimer.Claim(pid, mark)
	}
}

// Memory returns a process's share of the memory that no file on disk backs.
func (t *Table) Memory(p Process) (private, shared int64) {
	if t.System != nil {
		return t.System.Memory(p)
	}
	text := t.read(p.PID, "smaps_rollup")
	private, found := after(text, "Pss_Anon:")
	if !found {
		return p.RSS, 0
	}
	swapped, _ := after(text, "SwapPss:")
	shared, _ = after(text, "Pss_Shmem:")
	return (private + swapped) << 10, shared << 10
}

// MayAwaitInput is false if the kernel says that a process is doing something else.
func (t *Table) MayAwaitInput(p Process) bool {
	if t.System != nil {
		return p.State == 'S'
	}
	where := t.read(p.PID, "wchan")
	return p.State == 'S' && (len(where) <= 1 || slices.ContainsFunc([]string{"wait_woken", "tty", "poll", "select"}, func(part string) bool {
		return strings.Contains(where, part)
	}))
}

// Unlinked returns the bytes of the deleted files that processes hold open, on the given devices. Only a local /proc can tell.
func (t *Table) Unlinked(devices []uint64) int64 {
	if m, local := t.Source.(interface{ unlinked([]uint64) int64 }); local {
		return m.unlinked(devices)
	}
	return 0
}
