package winjob

import (
	"errors"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/procs"
)

var _ procs.System = (*Job)(nil)

// tick is Windows's unit of time.
const tick = 100 * time.Nanosecond

// SetGuest names the process that List and Signal leave out.
func (j *Job) SetGuest(pid int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.guest = pid
}

// members has the processes of nested jobs too.
func (j *Job) members() map[int]bool {
	// Two 32-bit counts come before the ids.
	const header = 8 / unsafe.Sizeof(uintptr(0))
	for room := uintptr(256); ; room *= 4 {
		list := make([]uintptr, header+room)
		err := j.query(windows.JobObjectBasicProcessIdList, unsafe.Pointer(&list[0]), (header+room)*unsafe.Sizeof(list[0]))
		counts := (*struct{ assigned, listed uint32 })(unsafe.Pointer(&list[0]))
		if errors.Is(err, windows.ERROR_MORE_DATA) || err == nil && uintptr(counts.assigned) > room {
			continue
		}
		members := map[int]bool{}
		for _, pid := range list[header:][:counts.listed] {
			members[int(pid)] = true
		}
		return members
	}
}

// List implements procs.System. Windows tells of no terminals, so every process is in the foreground of none.
func (j *Job) List() (all []procs.Process, ended time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Each start and exit is queued there too.
	j.readPort()
	// Read first, so that what the living use meanwhile is not taken for that of the dead.
	var account struct {
		user, kernel int64
		_            [2]int64
		_            [4]uint32
	}
	_ = j.query(windows.JobObjectBasicAccountingInformation, unsafe.Pointer(&account), unsafe.Sizeof(account))
	ended = time.Duration(account.user+account.kernel) * tick

	members, began := j.members(), map[int]int64{}
	for info := range everyProcess {
		if !members[int(info.UniqueProcessID)] || info.NumberOfThreads == 0 {
			continue
		}
		p := describe(info)
		ended -= p.CPU
		if p.PID == j.guest || j.hostsConsole(p.PID, info.ImageName.String()) {
			continue
		}
		if _, stopped := j.suspended[p.PID]; stopped {
			p.State = 'T'
		}
		all, began[p.PID] = append(all, p), p.Began
	}
	for i, p := range all {
		// An orphan keeps its parent's id, which a younger process may have by now.
		if parent, there := began[p.Parent]; !there || parent > p.Began {
			all[i].Parent = 1
		}
	}
	return all, max(ended, 0)
}

// hostsConsole picks out what Windows starts for each console, and ends with it. The guest would wait for one that is suspended.
func (j *Job) hostsConsole(pid int, name string) bool {
	if !strings.EqualFold(name, "conhost.exe") {
		return false
	}
	process, found := j.open(pid, 0)
	if !found {
		return false
	}
	defer windows.Close(process)
	var image [windows.MAX_PATH]uint16
	size := uint32(len(image))
	system, _ := windows.GetSystemDirectory()
	return windows.QueryFullProcessImageName(process, 0, &image[0], &size) == nil &&
		strings.EqualFold(windows.UTF16ToString(image[:]), filepath.Join(system, name))
}

// thread is a SYSTEM_THREAD_INFORMATION. Those of a process follow its own record.
type thread struct {
	_        [3]int64
	_        uint32
	_        [3]uintptr
	_        [3]uint32
	state, _ uint32
}

func describe(info *windows.SYSTEM_PROCESS_INFORMATION) procs.Process {
	const ready, running = 1, 2
	p := procs.Process{
		PID: int(info.UniqueProcessID), Parent: int(info.InheritedFromUniqueProcessID), State: 'S', Foreground: true,
		CPU: time.Duration(info.UserTime+info.KernelTime) * tick, Threads: int64(info.NumberOfThreads), Began: info.CreateTime,
		RSS: int64(info.WorkingSetSize), VMS: int64(info.PagefileUsage),
	}
	for _, t := range unsafe.Slice((*thread)(unsafe.Add(unsafe.Pointer(info), unsafe.Sizeof(*info))), info.NumberOfThreads) {
		if t.state == ready || t.state == running {
			p.State = 'R'
		}
	}
	return p
}

// everyProcess yields those of the whole machine. No call for one process tells of its threads.
func everyProcess(yield func(*windows.SYSTEM_PROCESS_INFORMATION) bool) {
	var buffer []uint64
	for size := uint32(512 << 10); ; size += size / 4 {
		buffer = make([]uint64, size/8)
		err := windows.NtQuerySystemInformation(windows.SystemProcessInformation, unsafe.Pointer(&buffer[0]), uint32(len(buffer)*8), &size)
		if err == nil {
			break
		} else if !errors.Is(err, windows.STATUS_INFO_LENGTH_MISMATCH) {
			return
		}
	}
	for at := unsafe.Pointer(&buffer[0]); ; {
		info := (*windows.SYSTEM_PROCESS_INFORMATION)(at)
		if !yield(info) || info.NextEntryOffset == 0 {
			return
		}
		at = unsafe.Add(at, info.NextEntryOffset)
	}
}

// Memory implements procs.System. It gives what a process has committed, as the job's limit counts it.
func (*Job) Memory(p procs.Process) (private, shared int64) { return p.VMS, 0 }
