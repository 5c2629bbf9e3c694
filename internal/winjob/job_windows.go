package winjob

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Limits hold for all of a job's processes together. Zero is no limit.
type Limits struct {
	CPUs float64
	// Memory counts what is committed, whether it is touched or not. An allocation beyond it fails, and nothing is killed.
	Memory    int64
	Processes int64
}

// Hits counts the allocations and the processes that have been refused. Windows does not promise to report each.
type Hits struct{ Memory, Processes int64 }

// Job is safe for concurrent use. No process can leave it.
type Job struct {
	capsCPU bool

	mu sync.Mutex
	// handle and port are 0 once it is closed.
	handle, port windows.Handle
	hits         Hits
	guest        int
	// suspended holds each process open, so that its id stays its own.
	suspended map[int]windows.Handle
}

// New makes an empty job with no limits.
func New() (_ *Job, err error) {
	j := &Job{suspended: map[int]windows.Handle{}}
	if j.handle, err = windows.CreateJobObject(nil, nil); err != nil {
		return nil, fmt.Errorf("make a job object: %w", err)
	}
	// Any thread may read the port, and each that has done so counts against its concurrency.
	if j.port, err = windows.CreateIoCompletionPort(windows.InvalidHandle, 0, 0, math.MaxUint32); err == nil {
		err = set(j.handle, windows.JobObjectAssociateCompletionPortInformation, &struct{ key, port windows.Handle }{j.handle, j.port})
	}
	if err == nil {
		err = j.Set(Limits{})
	}
	if err != nil {
		j.Close()
		return nil, fmt.Errorf("set a job object up: %w", err)
	}
	j.capsCPU = j.setRate(0) == nil
	return j, nil
}

var (
	kernel32       = windows.NewLazySystemDLL("kernel32.dll")
	setInformation = kernel32.NewProc("SetInformationJobObject")
	getInformation = kernel32.NewProc("QueryInformationJobObject")
)

// The wrappers in x/sys take a uintptr, which does not keep a value in its place. Call does.
func set[T any](job windows.Handle, class uintptr, value *T) error {
	if ok, _, err := setInformation.Call(uintptr(job), class, uintptr(unsafe.Pointer(value)), unsafe.Sizeof(*value)); ok == 0 {
		return err
	}
	return nil
}

func (j *Job) query(class uintptr, into unsafe.Pointer, size uintptr) error {
	// Windows would take 0 for the job that this process is in.
	if j.handle == 0 {
		return windows.ERROR_INVALID_HANDLE
	}
	if ok, _, err := getInformation.Call(uintptr(j.handle), class, uintptr(into), size, 0); ok == 0 {
		return err
	}
	return nil
}

// Handle is for creating a process in the job. It is good until Close.
func (j *Job) Handle() windows.Handle {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.handle
}

// CapsCPU is false where Windows shares the processors out itself, as on a Remote Desktop server. Set then ignores CPUs.
func (j *Job) CapsCPU() bool { return j.capsCPU }

// Set replaces the limits.
func (j *Job) Set(limits Limits) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	extended := extendedLimits(limits)
	if err := set(j.handle, windows.JobObjectExtendedLimitInformation, &extended); err != nil || !j.capsCPU {
		return err
	}
	return j.setRate(limits.CPUs)
}

func extendedLimits(limits Limits) (info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION) {
	basic := &info.BasicLimitInformation
	// Without the second, a process that has crashed waits at a dialog that nobody sees.
	basic.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	if limits.Memory > 0 {
		basic.LimitFlags |= windows.JOB_OBJECT_LIMIT_JOB_MEMORY
		info.JobMemoryLimit = uintptr(limits.Memory)
	}
	if limits.Processes > 0 {
		basic.LimitFlags |= windows.JOB_OBJECT_LIMIT_ACTIVE_PROCESS
		basic.ActiveProcessLimit = uint32(min(limits.Processes, math.MaxUint32))
	}
	return info
}

func (j *Job) setRate(cpus float64) error {
	const enable, hardCap = 0x1, 0x4
	// The rate is a share of the whole machine, and NumCPU counts only what this process may use.
	processors := max(int(windows.GetActiveProcessorCount(windows.ALL_PROCESSOR_GROUPS)), runtime.NumCPU())
	return set(j.handle, windows.JobObjectCpuRateControlInformation, &struct{ flags, rate uint32 }{enable | hardCap, rate(cpus, processors)})
}

// rate is in hundredths of a percent. Windows refuses 0.
func rate(cpus float64, processors int) uint32 {
	const whole = 10000
	if cpus <= 0 {
		return whole
	}
	return uint32(min(max(math.Round(whole*cpus/float64(processors)), 1), whole))
}

// Hits returns the counts so far.
func (j *Job) Hits() Hits {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.readPort()
	return j.hits
}

func (j *Job) readPort() {
	const processLimit, memoryLimit = 3, 10 // JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT and _JOB_MEMORY_LIMIT
	var message uint32
	// A process id comes in the place of a pointer, and the collector must not see it as one.
	var key, pid uintptr
	// A process can cause messages as fast as they are read.
	for range 1 << 16 {
		if windows.GetQueuedCompletionStatus(j.port, &message, &key, (**windows.Overlapped)(unsafe.Pointer(&pid)), 0) != nil {
			return
		}
		switch message {
		case processLimit:
			j.hits.Processes++
		case memoryLimit:
			j.hits.Memory++
		}
	}
}

// endPatience bounds the wait for a process that is stuck in a driver.
const endPatience = 5 * time.Second

// Close kills every process, and waits for them, since Windows cannot move or delete what they hold open.
func (j *Job) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.handle == 0 {
		return nil
	}
	err := windows.TerminateJobObject(j.handle, killed)
	for deadline := time.Now().Add(endPatience); err == nil && len(j.members()) > 0; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			err = errors.New("some processes of the job have not ended")
		}
	}
	j.readPort()
	for _, process := range j.suspended {
		windows.Close(process)
	}
	windows.Close(j.handle)
	windows.Close(j.port)
	j.handle, j.port, j.suspended = 0, 0, nil
	return err
}
