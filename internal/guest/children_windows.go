package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

// jobListAttribute is PROC_THREAD_ATTRIBUTE_JOB_LIST. A process that is born in its job is never outside it.
const jobListAttribute = 0x2000d

var setConsoleCtrlHandler = windows.NewLazySystemDLL("kernel32.dll").NewProc("SetConsoleCtrlHandler")

// children starts each command in a job object, which holds all its descendants and kills them if the guest dies.
type children struct {
	// mu also keeps a job's handle open.
	mu      sync.Mutex
	running map[*process]bool
	closed  bool
}

type process struct {
	pid         int
	handle, job windows.Handle
	streams     *streams
	// endedBy is the signal for which it was terminated, or 0.
	endedBy atomic.Int32
}

// becomeInit lets commands take Ctrl-C. They would inherit it if whoever started hutch had turned that off.
func becomeInit() error {
	_, _, _ = setConsoleCtrlHandler.Call(0, 0)
	return nil
}

func signalOf(number int) syscall.Signal { return syscall.Signal(number) }

func newChildren(*os.File, *people) *children { return &children{running: map[*process]bool{}} }

// forkUntil only waits: a process inherits nothing from the thread that starts it.
func (c *children) forkUntil(done <-chan struct{}) {
	<-done
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
}

func (c *children) start(l launch, s *streams) (_ *process, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errors.New("the sandbox is ending")
	}
	p := &process{streams: s}
	if p.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return nil, os.NewSyscallError("CreateJobObject", err)
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	// A crash must not wait for someone to close a dialog.
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
	_, err = windows.SetInformationJobObject(p.job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = p.create(l)
	}
	if err != nil {
		_ = windows.CloseHandle(p.job)
		return nil, err
	}
	c.running[p] = true
	return p, nil
}

// create calls CreateProcess itself, since package os cannot attach a pseudoconsole.
func (p *process) create(l launch) error {
	path, pathErr := windows.UTF16PtrFromString(l.path)
	line, lineErr := windows.UTF16PtrFromString(l.line)
	dir, dirErr := windows.UTF16PtrFromString(l.dir)
	env, envErr := environmentBlock(l.env)
	attributes, err := windows.NewProcThreadAttributeList(3)
	if err != nil {
		return err
	}
	defer attributes.Delete()
	jobs := []windows.Handle{p.job}
	if err := cmp.Or(pathErr, lineErr, dirErr, envErr, attributes.Update(jobListAttribute, unsafe.Pointer(&jobs[0]), unsafe.Sizeof(jobs[0]))); err != nil {
		return err
	}
	// A stream that is left null becomes the pseudoconsole's. Without the flag it would be the guest's own, which is the link.
	var streams [3]windows.Handle
	var inherited []windows.Handle
	for i, file := range p.streams.child {
		if file == nil {
			continue
		}
		if streams[i] = windows.Handle(file.Fd()); !slices.Contains(inherited, streams[i]) {
			inherited = append(inherited, streams[i])
		}
		err = cmp.Or(err, windows.SetHandleInformation(streams[i], windows.HANDLE_FLAG_INHERIT, windows.HANDLE_FLAG_INHERIT))
	}
	if len(inherited) > 0 {
		err = cmp.Or(err, attributes.Update(windows.PROC_THREAD_ATTRIBUTE_HANDLE_LIST, unsafe.Pointer(&inherited[0]), uintptr(len(inherited))*unsafe.Sizeof(inherited[0])))
	}
	flags := uint32(windows.CREATE_UNICODE_ENVIRONMENT | windows.EXTENDED_STARTUPINFO_PRESENT)
	if console := p.streams.console; console != 0 {
		// This attribute takes the handle itself, which is an address outside Go's heap.
		err = cmp.Or(err, attributes.Update(windows.PROC_THREAD_ATTRIBUTE_PSEUDOCONSOLE, *(*unsafe.Pointer)(unsafe.Pointer(&console)), unsafe.Sizeof(console)))
	} else {
		flags |= windows.CREATE_NO_WINDOW // a console of its own, so that its Ctrl-C events reach no other command
	}
	if err != nil {
		return err
	}
	startup := windows.StartupInfoEx{ProcThreadAttributeList: attributes.List(), StartupInfo: windows.StartupInfo{
		Cb: uint32(unsafe.Sizeof(windows.StartupInfoEx{})), Flags: windows.STARTF_USESTDHANDLES, StdInput: streams[0], StdOutput: streams[1], StdErr: streams[2],
	}}
	var created windows.ProcessInformation
	if err := windows.CreateProcess(path, line, nil, nil, len(inherited) > 0, flags, &env[0], dir, &startup.StartupInfo, &created); err != nil {
		return err
	}
	p.pid, p.handle = int(created.ProcessId), created.Process
	_ = windows.CloseHandle(created.Thread)
	return nil
}

func (p *process) wait() (link.Exit, error) {
	defer windows.CloseHandle(p.handle) //nolint:errcheck // nothing could be done
	var code uint32
	_, err := windows.WaitForSingleObject(p.handle, windows.INFINITE)
	if err = cmp.Or(err, windows.GetExitCodeProcess(p.handle, &code)); err != nil {
		return link.Exit{}, fmt.Errorf("wait for the command: %w", err)
	}
	exit := exitOf(code)
	if signal := int(p.endedBy.Load()); signal != 0 && exit.Status == statusSignalBase+signal {
		exit.Signaled = true
	}
	var usage windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	if windows.QueryInformationJobObject(p.job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&usage)), uint32(unsafe.Sizeof(usage)), nil) == nil {
		exit.PeakRSS = int64(usage.PeakProcessMemoryUsed)
	}
	return exit, nil
}

// exitOf fits an exit code of 32 bits into a status of 8, and never makes a failure a success.
func exitOf(code uint32) link.Exit {
	switch windows.NTStatus(code) {
	case windows.STATUS_CONTROL_C_EXIT:
		return link.Exit{Status: statusSignalBase + int(syscall.SIGINT), Signaled: true}
	case windows.STATUS_ACCESS_VIOLATION, windows.STATUS_STACK_OVERFLOW:
		return link.Exit{Status: statusSignalBase + int(syscall.SIGSEGV), Signaled: true}
	case windows.STATUS_DLL_NOT_FOUND:
		return link.Exit{Status: statusNotFound}
	}
	if code != 0 && code&0xff == 0 {
		code = 0xff
	}
	return link.Exit{Status: int(code & 0xff)}
}

// isOver reports whether the command and all that it started have ended.
func (p *process) isOver() bool {
	var counts struct { // JOBOBJECT_BASIC_ACCOUNTING_INFORMATION
		_      [4]int64
		_, _   uint32
		active uint32
		_      uint32
	}
	err := windows.QueryInformationJobObject(p.job, windows.JobObjectBasicAccountingInformation, uintptr(unsafe.Pointer(&counts)), uint32(unsafe.Sizeof(counts)), nil)
	return err == nil && counts.active == 0
}

func (c *children) forgetWhenOver(p *process) {
	for pause := 10 * time.Millisecond; !p.isOver(); pause = min(2*pause, 2*time.Second) {
		time.Sleep(pause)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, p)
	_ = windows.CloseHandle(p.job)
}

// signal takes Linux's numbers. One that would end a process ends the whole job, since a
// command is often only a script around the real program.
func (c *children) signal(p *process, signal syscall.Signal, _ bool) {
	const sigchld, sigurg, sigwinch = 17, 23, 28 // between the first two are those that stop and continue
	if signal <= 0 || signal > 64 || signal >= sigchld && signal <= sigurg || signal == sigwinch {
		return
	}
	if signal == syscall.SIGINT && p.streams.interrupt() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[p] {
		p.kill(signal)
	}
}

func (p *process) kill(signal syscall.Signal) {
	p.endedBy.CompareAndSwap(0, int32(signal))
	_ = windows.TerminateJobObject(p.job, uint32(statusSignalBase+p.endedBy.Load()))
}

// terminate gives the commands up to a second to end, which those with a console are asked to.
func (c *children) terminate() {
	c.untilOver(time.Second, func(p *process) { p.streams.hangUp() })
}

// killAll returns once no process is left, or after two seconds if one will not die.
func (c *children) killAll() {
	c.untilOver(2*time.Second, func(p *process) { p.kill(syscall.SIGKILL) })
}

func (c *children) untilOver(limit time.Duration, urge func(*process)) {
	for deadline, left := time.Now().Add(limit), true; left && time.Now().Before(deadline); {
		left = false
		c.mu.Lock()
		for p := range c.running {
			if !p.isOver() {
				left = true
				urge(p)
			}
		}
		if c.mu.Unlock(); left {
			time.Sleep(5 * time.Millisecond)
		}
	}
}
