package winjob

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/procs"
)

// TestMain is also the process in the job, which answers each line that it is sent.
func TestMain(m *testing.M) {
	if os.Getenv("WINJOB_HELPER") == "" {
		os.Exit(m.Run())
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var answer int
		switch lines.Text() {
		case "fork":
			child := exec.Command(os.Args[0], "two words", "é")
			child.Env = append(os.Environ(), "HUTCH_MARK=42")
			if child.Start() == nil {
				answer = child.Process.Pid
			}
		case "allocate":
			if _, err := windows.VirtualAlloc(0, 512<<20, windows.MEM_COMMIT|windows.MEM_RESERVE, windows.PAGE_READWRITE); err == nil {
				answer = 1
			}
		}
		fmt.Println(answer)
	}
	time.Sleep(time.Minute)
}

type helper struct {
	*exec.Cmd
	in      io.Writer
	answers chan int
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newJob(t *testing.T) *Job {
	job, err := New()
	check(t, err)
	t.Cleanup(func() { check(t, job.Close()) })
	return job
}

func start(t *testing.T, job *Job) helper {
	program, err := os.Executable()
	check(t, err)
	h := helper{Cmd: exec.Command(program), answers: make(chan int, 8)}
	h.Env = append(os.Environ(), "WINJOB_HELPER=1")
	h.in, _ = h.StdinPipe()
	out, _ := h.StdoutPipe()
	check(t, h.Start())
	check(t, h.Process.WithHandle(func(process uintptr) { err = windows.AssignProcessToJobObject(job.Handle(), windows.Handle(process)) }))
	check(t, err)
	go func() {
		defer close(h.answers)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var answer int
			_, _ = fmt.Sscan(lines.Text(), &answer)
			h.answers <- answer
		}
	}()
	h.ask(t, "")
	return h
}

func (h helper) ask(t *testing.T, line string) int {
	t.Helper()
	fmt.Fprintln(h.in, line)
	select {
	case answer, alive := <-h.answers:
		if alive {
			return answer
		}
	case <-time.After(30 * time.Second):
	}
	t.Fatalf("no answer to %q", line)
	return 0
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never: " + what)
		}
	}
}

func TestListsItsOwnButForTheGuest(t *testing.T) {
	job := newJob(t)
	guest, stranger := start(t, job), start(t, newJob(t))
	job.SetGuest(guest.Process.Pid)
	child, table := guest.ask(t, "fork"), &procs.Table{System: job}
	eventually(t, "the child's mark", func() bool { return table.Mark(child) == 42 })
	if all, _ := table.List(); len(all) != 1 || all[0].PID != child || all[0].Parent != 1 || all[0].Threads == 0 || all[0].RSS == 0 {
		t.Errorf("it lists %+v", all)
	}
	if args := table.Args(child); !slices.Equal(args[1:], []string{"two words", "é"}) {
		t.Errorf("the arguments are %q", args)
	}
	if args := table.Args(stranger.Process.Pid); args[0] != "" {
		t.Errorf("it shows a stranger's %q", args)
	}
	table.Signal(syscall.SIGKILL, guest.Process.Pid, stranger.Process.Pid, child)
	eventually(t, "the child's end", func() bool { return table.SignalAll(procs.Any, 0) == 0 })
	guest.ask(t, "")
	stranger.ask(t, "")
}

func TestOneResumeUndoesTwoSuspensions(t *testing.T) {
	job := newJob(t)
	h, table := start(t, job), &procs.Table{System: job}
	stopped, err := table.Stop()
	check(t, err)
	table.Signal(procs.Stop, h.Process.Pid)
	if p, _ := table.Find(h.Process.Pid); p.State != 'T' {
		t.Errorf("its state is %c", p.State)
	}
	fmt.Fprintln(h.in)
	select {
	case <-h.answers:
		t.Fatal("it answers while it is suspended")
	case <-time.After(300 * time.Millisecond):
	}
	table.Continue(stopped)
	h.ask(t, "")
}

func TestClosingEndsEveryDescendant(t *testing.T) {
	for name, end := range map[string]func(*Job) error{
		"Close": (*Job).Close,
		"the owner's death": func(j *Job) error {
			defer func() { j.handle = 0 }()
			return windows.Close(j.handle)
		},
	} {
		job := newJob(t)
		child, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(start(t, job).ask(t, "fork")))
		check(t, err)
		check(t, end(job))
		if event, _ := windows.WaitForSingleObject(child, 20000); event != windows.WAIT_OBJECT_0 {
			t.Errorf("a process outlives %s", name)
		}
		windows.Close(child)
		if all, _ := job.List(); len(all) > 0 {
			t.Errorf("after %s it lists %+v", name, all)
		}
	}
}

func TestLimitsRefuseAndCount(t *testing.T) {
	job := newJob(t)
	h := start(t, job)
	check(t, job.Set(Limits{CPUs: 1, Memory: 256 << 20, Processes: 1}))
	if ntdll.NewProc("wine_get_version").Find() == nil {
		t.Skip("Wine accepts a job's limits, and enforces none")
	}
	if h.ask(t, "allocate") != 0 || h.ask(t, "fork") != 0 {
		t.Error("a limit does not hold")
	}
	eventually(t, "a hit of each", func() bool { return job.Hits().Memory > 0 && job.Hits().Processes > 0 })
	check(t, job.Set(Limits{}))
	if h.ask(t, "allocate") == 0 || h.ask(t, "fork") == 0 {
		t.Error("a limit stays")
	}
}

func TestCountsOnlyMessagesOfLimits(t *testing.T) {
	job := newJob(t)
	for _, message := range []uint32{3, 6, 10, 7, 10} {
		check(t, windows.PostQueuedCompletionStatus(job.port, message, 0, nil))
	}
	if hits := job.Hits(); hits != (Hits{Memory: 2, Processes: 1}) {
		t.Errorf("it counts %+v", hits)
	}
}

func TestRateIsAShareOfTheMachine(t *testing.T) {
	for cpus, want := range map[float64]uint32{0: 10000, 1e-9: 1, 0.5: 625, 2: 2500, 64: 10000} {
		if got := rate(cpus, 8); got != want {
			t.Errorf("%v of 8 processors is %d, not %d", cpus, got, want)
		}
	}
}
