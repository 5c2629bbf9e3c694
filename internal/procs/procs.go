// Package procs looks at a sandbox's processes and signals them, through the
// sandbox's own /proc. It works from outside, and asks the guest nothing.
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

	"golang.org/x/sys/unix"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// Table is one mount of proc.
type Table struct{ dir *os.File }

// Open opens the proc that is mounted at path.
func Open(path string) (*Table, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	return &Table{dir}, err
}

// Close closes it.
func (t *Table) Close() { t.dir.Close() }

// Process is one process, with its ids as they are inside.
type Process struct {
	PID, Parent int
	// State is a letter of ps(1).
	State byte
	// Terminal is its controlling one, or 0. Foreground means that it may read from it.
	Terminal   int
	Foreground bool
	// CPU includes ChildCPU, which is that of the children that it has waited for.
	CPU, ChildCPU     time.Duration
	Threads, RSS, VMS int64
	// Began is in ticks since the boot.
	Began int64
}

func (t *Table) open(name string, flags int) (fd int, err error) {
	raw, err := t.dir.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := raw.Control(func(dir uintptr) { fd, err = unix.Openat(int(dir), name, flags|unix.O_CLOEXEC, 0) }); closed != nil {
		return -1, closed
	}
	return fd, err
}

// read returns the start of one of a process's files, or "".
func (t *Table) read(pid int, name string) string {
	fd, err := t.open(strconv.Itoa(pid)+"/"+name, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [2048]byte
	n, _ := unix.Read(fd, buffer[:])
	return string(buffer[:max(n, 0)])
}

func (t *Table) numbers(dir string) []int {
	fd, err := t.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), dir)
	defer file.Close()
	names, _ := file.Readdirnames(0)
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// List returns every process but the guest, oldest first, and the CPU time of those that the guest has waited for.
func (t *Table) List() (all []Process, ended time.Duration) {
	for _, pid := range t.numbers(".") {
		if p, found := t.Find(pid); found && pid == 1 {
			ended = p.ChildCPU
		} else if found {
			all = append(all, p)
		}
	}
	slices.SortStableFunc(all, func(a, b Process) int { return cmp.Compare(a.Began, b.Began) })
	return all, ended
}

// Find returns one process.
func (t *Table) Find(pid int) (p Process, found bool) {
	stat := t.read(pid, "stat")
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

// Signal does nothing if the process has gone.
func (t *Table) Signal(pid int, signal syscall.Signal) {
	if fd, err := t.open(strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		_ = unix.PidfdSendSignal(fd, signal, nil, 0)
		unix.Close(fd)
	}
}

// Args returns the start of a process's command line.
func (t *Table) Args(pid int) []string {
	return strings.Split(strings.TrimRight(t.read(pid, "cmdline"), "\x00"), "\x00")
}

// after returns the number that follows label in text.
func after(text, label string) (n int64, found bool) {
	_, rest, _ := strings.Cut(text, label)
	_, err := fmt.Sscan(rest, &n)
	return n, err == nil
}

// Mark returns a process's soft limit on file locks, which carries link.Exec's Mark.
func (t *Table) Mark(pid int) int64 {
	mark, _ := after(t.read(pid, "limits"), "Max file locks")
	return mark
}

// Memory returns a process's share of the memory that no file on disk backs.
func (t *Table) Memory(p Process) (private, shared int64) {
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
	where := t.read(p.PID, "wchan")
	return p.State == 'S' && (len(where) <= 1 || slices.ContainsFunc([]string{"wait_woken", "tty", "poll", "select"}, func(part string) bool {
		return strings.Contains(where, part)
	}))
}

// Unlinked returns the bytes of the deleted files that processes hold open, on the given devices.
func (t *Table) Unlinked(devices []uint64) (bytes int64) {
	seen := map[[2]uint64]bool{}
	for _, pid := range t.numbers(".") {
		dir := strconv.Itoa(pid) + "/fd/"
		for _, number := range t.numbers(dir) {
			fd, err := t.open(dir+strconv.Itoa(number), unix.O_PATH)
			if err != nil {
				continue
			}
			var info unix.Stat_t
			if unix.Fstat(fd, &info) == nil && info.Nlink == 0 && slices.Contains(devices, info.Dev) && !seen[[2]uint64{info.Dev, info.Ino}] {
				seen[[2]uint64{info.Dev, info.Ino}], bytes = true, bytes+info.Blocks*512
			}
			unix.Close(fd)
		}
	}
	return bytes
}
