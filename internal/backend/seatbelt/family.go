package seatbelt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

// kernel tells of the whole machine's processes.
type kernel interface {
	// all and one leave out what measure adds.
	all() []procs.Process
	one(pid int) (procs.Process, bool)
	measure(p procs.Process) procs.Process
	footprint(pid int) int64
	// wearsBadge reports whether a process is under this sandbox's profile, if that can be told.
	wearsBadge(pid int) (wears, known bool)
	session(pid int) int
	// commandLine has no environment for some of Apple's own programs.
	commandLine(pid int) (args, env []string)
	kill(pid int, signal syscall.Signal)
}

// identity tells a process from a later one with its id.
type identity struct {
	pid   int
	began int64
}

func identify(p procs.Process) identity { return identity{p.PID, p.Began} }

type member struct {
	procs.Process
	// orphan means that launchd has adopted it, and will take its CPU time along.
	orphan  bool
	session int
	mark    int64
}

// family is the procs.System of one sandbox. macOS has no subreaper, so parents tell only of a process that is
// seen before it is orphaned. The profile tells of the rest, since nothing can shed it.
type family struct {
	kernel kernel
	guest  procs.Process

	mu        sync.Mutex
	members   map[int]*member
	strangers map[identity]bool
	// marks are those of sessions.
	marks map[int]int64
	// reaped is the CPU time that the guest has waited for, and lost that of orphans that have ended.
	reaped, lost time.Duration
}

func newFamily(k kernel, guest procs.Process) *family {
	return &family{kernel: k, guest: guest, marks: map[int]int64{}}
}

// List implements procs.System.
func (f *family) List() (all []procs.Process, ended time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	everyone := f.kernel.all()
	if len(everyone) == 0 {
		return nil, f.reaped + f.lost // a failure, over which nobody must be forgotten
	}
	slices.SortFunc(everyone, func(a, b procs.Process) int { return cmp.Or(cmp.Compare(a.Began, b.Began), cmp.Compare(a.PID, b.PID)) })
	guestLives := slices.ContainsFunc(everyone, func(p procs.Process) bool { return identify(p) == identify(f.guest) })
	if guestLives {
		f.reaped = max(f.reaped, f.kernel.measure(f.guest).ChildCPU)
	}
	before, strangers, sessions := f.members, map[identity]bool{}, map[int]bool{}
	f.members = map[int]*member{}
	for _, p := range everyone {
		ofGuest, m := guestLives && p.Parent == f.guest.PID, before[p.PID]
		if m != nil && m.Began == p.Began {
			delete(before, p.PID)
		} else if identify(p) != identify(f.guest) && (ofGuest || f.members[p.Parent] != nil || f.strayed(p, strangers)) {
			m = &member{}
		} else {
			continue
		}
		fresh := m.PID == 0
		m.Process, m.orphan, m.session = f.kernel.measure(p), p.Parent == 1, f.kernel.session(p.PID)
		if ofGuest {
			m.Parent = 1
		}
		if f.members[p.PID], sessions[m.session] = m, true; fresh {
			f.findMark(m)
		}
		all = append(all, m.Process)
	}
	for _, gone := range before {
		if gone.orphan {
			f.lost += gone.CPU
		}
	}
	f.strangers = strangers
	maps.DeleteFunc(f.marks, func(session int, _ int64) bool { return !sessions[session] })
	return all, f.reaped + f.lost
}

// strayed reports whether a process whose parent is no member is one. It asks once about each stranger.
func (f *family) strayed(p procs.Process, strangers map[identity]bool) bool {
	wears, known := false, true
	if !f.strangers[identify(p)] {
		wears, known = f.kernel.wearsBadge(p.PID)
	}
	if known && !wears {
		strangers[identify(p)] = true
	}
	return known && wears
}

// findMark goes by the environment, and where that is hidden or cleared, by the parent or the session.
func (f *family) findMark(m *member) {
	if m.mark == 0 {
		_, env := f.kernel.commandLine(m.PID)
		for _, variable := range env {
			if value, is := strings.CutPrefix(variable, link.MarkVariable+"="); is {
				m.mark, _ = strconv.ParseInt(value, 10, 64)
			}
		}
	}
	// Parents are older, so this ends.
	if parent := f.members[m.Parent]; m.mark == 0 && parent != nil && parent.Began < m.Began {
		f.findMark(parent)
		m.mark = parent.mark
	}
	if m.mark = cmp.Or(m.mark, f.marks[m.session]); m.mark != 0 && m.session > 0 {
		f.marks[m.session] = cmp.Or(f.marks[m.session], m.mark)
	}
}

// Claim implements procs.Claimer. A command with a mark leads a session.
func (f *family) Claim(pid int, mark int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marks[pid] = mark
}

// Mark implements procs.System.
func (f *family) Mark(pid int) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.members[pid]
	if m == nil {
		return 0
	}
	f.findMark(m)
	return m.mark
}

// current returns a member that List has seen, if it is still there.
func (f *family) current(pid int) (procs.Process, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.members[pid]
	if m == nil {
		return procs.Process{}, false
	}
	p, found := f.kernel.one(pid)
	if p.Parent == f.guest.PID {
		p.Parent = 1
	}
	return p, found && p.Began == m.Began
}

// Find implements procs.Finder.
func (f *family) Find(pid int) (procs.Process, bool) {
	if p, found := f.current(pid); found {
		return f.kernel.measure(p), true
	}
	return procs.Process{}, false
}

// Args implements procs.System.
func (f *family) Args(pid int) (args []string) {
	if _, found := f.current(pid); found {
		args, _ = f.kernel.commandLine(pid)
	}
	return args
}

// Memory implements procs.System.
func (f *family) Memory(p procs.Process) (private, shared int64) { return f.kernel.footprint(p.PID), 0 }

// Signal implements procs.System.
func (f *family) Signal(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		if _, found := f.current(pid); found {
			f.kernel.kill(pid, signal)
		}
	}
}

// parseCommandLine reads kern.procargs2: a count, the program's path, padding, the arguments, and the environment.
// The process can write to all but the count.
func parseCommandLine(data []byte) (args, env []string) {
	if len(data) < 4 {
		return nil, nil
	}
	_, rest, _ := bytes.Cut(data[4:], []byte{0})
	words := strings.Split(string(bytes.Trim(rest, "\x00")), "\x00")
	count := min(uint64(binary.LittleEndian.Uint32(data)), uint64(len(words)))
	return words[:count], words[count:]
}
