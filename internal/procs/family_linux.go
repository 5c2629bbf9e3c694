package procs

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Family is the Source of a sandbox that shares the host's /proc. It has only the guest, as process 1, and the guest's
// descendants, under the host's ids. The guest must be a subreaper, or orphans leave. Once it has gone there is nobody.
func Family(guestPID int) Source {
	f := family{proc: hostsProc()}
	f.guest, _ = f.find(guestPID)
	return f
}

// hostsProc is never closed, so all families share it.
var hostsProc = sync.OnceValue(func() Mount {
	proc, _ := Open("/proc")
	return proc
})

type family struct {
	proc  Mount
	guest Process
}

func (f family) find(pid int) (Process, bool) { return Parse(pid, f.proc.Read("stat", pid)[pid]) }

// descends follows a process's parents up to the guest. It is broken off where one has gone meanwhile,
// or is younger than its child, which means that its id has been used again.
func (f family) descends(pid int, find func(int) (Process, bool)) (descends, brokenOff bool) {
	p, found := find(pid)
	for found && p.Parent > 0 && p.Began >= f.guest.Began {
		parent, there := find(p.Parent)
		if !there || parent.Began > p.Began {
			return false, true
		}
		if parent.PID == f.guest.PID {
			return parent.Began == f.guest.Began, false
		}
		p = parent
	}
	return false, false
}

func (f family) has(pid int) bool {
	// An orphan has its new parent by the next try.
	for range 3 {
		if descends, brokenOff := f.descends(pid, f.find); !brokenOff {
			return descends
		}
	}
	return false
}

// members returns the stat of each descendant, and of the guest as 1.
func (f family) members() map[int]string {
	stats, all := f.proc.Read("stat"), map[int]Process{}
	for pid, stat := range stats {
		if p, found := Parse(pid, stat); found {
			all[pid] = p
		}
	}
	members := map[int]string{}
	if guest, found := all[f.guest.PID]; !found || guest.Began != f.guest.Began {
		return members
	}
	members[1] = stats[f.guest.PID]
	for pid := range all {
		descends, brokenOff := f.descends(pid, func(pid int) (Process, bool) {
			p, found := all[pid]
			return p, found
		})
		if descends || brokenOff && f.has(pid) {
			members[pid] = stats[pid]
		}
	}
	return members
}

// Read implements Source.
func (f family) Read(name string, pids ...int) map[int]string {
	files := map[int]string{}
	if len(pids) == 0 {
		if files = f.members(); name != "stat" {
			pids, files = slices.Collect(maps.Keys(files)), map[int]string{}
		}
	}
	for _, pid := range pids {
		onHost := pid
		if pid == 1 {
			onHost = f.guest.PID
		}
		// It is judged after the reading, so that a stranger who took its id is not shown.
		if text, there := f.proc.Read(name, onHost)[onHost]; there && (pid == 1 && f.alive() || pid != 1 && f.has(pid)) {
			files[pid] = text
		}
	}
	if name == "stat" {
		for pid, stat := range files {
			files[pid] = f.adopt(pid, stat)
		}
	}
	return files
}

func (f family) alive() bool {
	guest, found := f.find(f.guest.PID)
	return found && guest.Began == f.guest.Began
}

// adopt gives a child of the guest 1 as its parent.
func (f family) adopt(pid int, stat string) string {
	if p, found := Parse(pid, stat); !found || p.Parent != f.guest.PID {
		return stat
	}
	name := strings.LastIndexByte(stat, ')') + 1
	fields := strings.Fields(stat[name:])
	fields[1] = "1"
	return stat[:name] + " " + strings.Join(fields, " ")
}

// Signal implements Source. It spares the guest.
func (f family) Signal(signal syscall.Signal, pids ...int) { f.proc.signalIf(f.has, signal, pids) }

func (f family) unlinked(devices []uint64) int64 {
	members := f.members()
	delete(members, 1)
	return f.proc.unlinkedBy(slices.Collect(maps.Keys(members)), devices)
}
