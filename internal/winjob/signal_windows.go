package winjob

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/procs"
)

// killed is the status that a shell gives for SIGKILL.
const killed = 128 + uint32(syscall.SIGKILL)

var (
	isProcessInJob = kernel32.NewProc("IsProcessInJob")
	// No documented call suspends a whole process, and one thread at a time would race with new ones.
	ntdll          = windows.NewLazySystemDLL("ntdll.dll")
	suspendProcess = ntdll.NewProc("NtSuspendProcess")
	resumeProcess  = ntdll.NewProc("NtResumeProcess")
)

// open finds only the job's own, but for the guest. It asks of the handle, because the id may be a stranger's by now.
func (j *Job) open(pid int, access uint32) (process windows.Handle, found bool) {
	if j.handle == 0 || pid == j.guest {
		return 0, false
	}
	process, err := windows.OpenProcess(access|windows.PROCESS_QUERY_INFORMATION, false, uint32(pid))
	if err != nil {
		return 0, false
	}
	var inside int32
	if ok, _, _ := isProcessInJob.Call(uintptr(process), uintptr(j.handle), uintptr(unsafe.Pointer(&inside))); ok == 0 || inside == 0 {
		windows.Close(process)
		return 0, false
	}
	return process, true
}

// Signal implements procs.System. Windows cannot ask a process to end, so the signals that would do so end it at once.
func (j *Job) Signal(signal syscall.Signal, pids ...int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, pid := range pids {
		switch signal {
		case procs.Stop:
			j.suspend(pid)
		case procs.Continue:
			j.resume(pid)
		case syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL, syscall.SIGTERM:
			if process, found := j.open(pid, windows.PROCESS_TERMINATE); found {
				_ = windows.TerminateProcess(process, 128+uint32(signal))
				windows.Close(process)
			}
		}
	}
}

func (j *Job) suspend(pid int) {
	// Suspensions add up, unlike signals.
	if _, already := j.suspended[pid]; already {
		return
	}
	if process, found := j.open(pid, windows.PROCESS_SUSPEND_RESUME); found {
		if status, _, _ := suspendProcess.Call(uintptr(process)); status == 0 {
			j.suspended[pid] = process
		} else {
			windows.Close(process)
		}
	}
}

func (j *Job) resume(pid int) {
	if process, stopped := j.suspended[pid]; stopped {
		_, _, _ = resumeProcess.Call(uintptr(process))
		windows.Close(process)
		delete(j.suspended, pid)
	}
}
