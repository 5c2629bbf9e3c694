package seatbelt

import (
	"bytes"
	"cmp"
	"io/fs"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/procs"
)

// The library's wrappers for these take cgo. The numbers and layouts are those of XNU's syscalls.master, proc_info.h and resource.h.
const (
	sysKill, sysFcntl, sysProcInfo, sysMAC = 37, 92, 336, 381

	callInfo, flavorTask   = 2, 4
	callUsage, flavorUsage = 9, 1

	stateStopped, stateZombie = 4, 5
)

type taskInfo struct {
	virtual, resident uint64
	_                 [4]uint64
	_                 [9]int32
	threads, running  int32
	_                 int32
}

type usageInfo struct {
	_                      [16]byte
	user, system           uint64
	_                      [5]uint64
	footprint              uint64
	_                      [2]uint64
	childUser, childSystem uint64
	_                      [4]uint64
}

// xnu implements kernel.
type xnu struct{ badge string }

func fromKinfo(k *unix.KinfoProc) procs.Process {
	p := procs.Process{PID: int(k.Proc.P_pid), Parent: int(k.Eproc.Ppid), State: 'S', Threads: 1, Began: k.Proc.P_starttime.Nano()}
	switch k.Proc.P_stat {
	case stateStopped:
		p.State = 'T'
	case stateZombie:
		p.State = 'Z'
	}
	if k.Eproc.Tdev != -1 {
		p.Terminal, p.Foreground = int(k.Eproc.Tdev), k.Eproc.Pgid == k.Eproc.Tpgid
	}
	return p
}

func (xnu) all() (all []procs.Process) {
	list, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for i := range list {
		// The kernel's own process and launchd are nobody's.
		if list[i].Proc.P_pid > 1 {
			all = append(all, fromKinfo(&list[i]))
		}
	}
	return all
}

func (xnu) one(pid int) (procs.Process, bool) {
	k, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return procs.Process{}, false
	}
	return fromKinfo(k), true
}

// usageOf is zero for a process that has gone.
func usageOf(pid int) (usage usageInfo) {
	_, _, _ = syscall.Syscall6(sysProcInfo, callUsage, uintptr(pid), flavorUsage, 0, uintptr(unsafe.Pointer(&usage)), 0)
	return usage
}

// ticksPerSecond is the unit of CPU time, which on Apple silicon is not the nanosecond.
var ticksPerSecond = sync.OnceValue(func() float64 {
	frequency, _ := unix.SysctlUint64("hw.tbfrequency")
	return float64(cmp.Or(frequency, 1e9))
})

func duration(ticks uint64) time.Duration {
	return time.Duration(float64(ticks) / ticksPerSecond() * float64(time.Second))
}

func (xnu) measure(p procs.Process) procs.Process {
	var task taskInfo
	_, _, _ = syscall.Syscall6(sysProcInfo, callInfo, uintptr(p.PID), flavorTask, 0, uintptr(unsafe.Pointer(&task)), unsafe.Sizeof(task))
	usage := usageOf(p.PID)
	p.ChildCPU = duration(usage.childUser + usage.childSystem)
	p.CPU = duration(usage.user+usage.system) + p.ChildCPU
	if p.State == 'Z' {
		return p
	}
	// The footprint counts compressed pages, which would otherwise escape the limit.
	p.RSS, p.VMS, p.Threads = int64(max(task.resident, usage.footprint)), int64(task.virtual), int64(max(task.threads, 1))
	if p.State == 'S' && task.running > 0 {
		p.State = 'R'
	}
	return p
}

func (xnu) footprint(pid int) int64 { return int64(usageOf(pid).footprint) }

// wearsBadge asks twice, since a process with no profile may look up any name. Should
// the call ever change, both answers are the same, and nobody is taken for a member.
func (x xnu) wearsBadge(pid int) (wears, known bool) {
	// The refusal comes first: the other way round, a stranger that takes on a profile in between would pass.
	other, err := mayLookUp(pid, x.badge+".other")
	if err != nil || other {
		return false, err == nil
	}
	own, err := mayLookUp(pid, x.badge)
	return own, err == nil
}

// mayLookUp is sandbox_check(pid, "mach-lookup", SANDBOX_FILTER_GLOBAL_NAME|SANDBOX_CHECK_NO_REPORT, name), which Apple does not document.
func mayLookUp(pid int, name string) (bool, error) {
	const callCheck, byGlobalName, noReport = 2, 6, 1
	text := func(s string) *byte { return &append([]byte(s), 0)[0] }
	request := &struct {
		denied    *[2]uint64
		pid       int64
		operation *byte
		filter    uint64
		name      *byte
		flags     uint64
		_         [14]uint64
	}{denied: new([2]uint64), pid: int64(pid), operation: text("mach-lookup"), filter: byGlobalName, name: text(name), flags: noReport}
	if _, _, errno := syscall.Syscall(sysMAC, uintptr(unsafe.Pointer(text("Sandbox"))), callCheck, uintptr(unsafe.Pointer(request))); errno != 0 {
		return false, errno
	}
	return request.denied[0] == 0, nil
}

func (xnu) session(pid int) int {
	session, _ := unix.Getsid(pid)
	return session
}

func (xnu) commandLine(pid int) (args, env []string) {
	data, _ := unix.SysctlRaw("kern.procargs2", pid)
	return parseCommandLine(data)
}

func (xnu) kill(pid int, signal syscall.Signal) { _ = unix.Kill(pid, signal) }

// folderPath is a speller.
func folderPath(dir string) (string, error) {
	fd, err := unix.Open(dir, unix.O_EVTONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW_ANY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	var buffer [unix.PathMax]byte
	if _, _, errno := syscall.Syscall(sysFcntl, uintptr(fd), unix.F_GETPATH, uintptr(unsafe.Pointer(&buffer))); errno != 0 {
		return "", &fs.PathError{Op: "find the path of", Path: dir, Err: errno}
	}
	found, _, _ := bytes.Cut(buffer[:], []byte{0})
	return string(found), nil
}
