// Package console makes a sandboxed command behave as this process's own
// foreground job: it lends it the terminal, and passes signals on.
package console

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hutch/hutch/internal/link"
)

const ctrlC = 3

// Job is the command at the other end.
type Job interface {
	Signal(link.Signal)
	Resize(link.WindowSize)
}

// Console is this process's terminal, if it has one, and its signals.
type Console struct {
	// in is stdin if that is a terminal; out is where the command's terminal is shown.
	in, out *os.File
	// interactive means that keys go inside unprocessed. In a pipeline they do
	// not, since a pager may want the terminal too.
	interactive bool
	streams     [3]bool
	jobs        chan Job
	signals     chan os.Signal
	suspends    chan struct{}
	done        chan struct{}
	closed      atomic.Bool
	interrupted atomic.Bool

	mu    sync.Mutex
	saved *term.State
}

// IsTerminal reports whether a reader or a writer is one.
func IsTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// Interrupted is a signal that would have ended this process, and came before there was a job to take it.
type Interrupted struct{ Signal syscall.Signal }

func (i Interrupted) Error() string { return i.Signal.String() }

// Open starts to catch signals; until Attach, they go to abort. Close must follow.
func Open(stdin io.Reader, stdout, stderr io.Writer, abort func(error)) *Console {
	c := &Console{jobs: make(chan Job), signals: make(chan os.Signal, 16), suspends: make(chan struct{}, 1), done: make(chan struct{})}
	for _, i := range []int{0, 2, 1} { // in rising order of preference as out
		if stream := []any{stdin, stdout, stderr}[i]; IsTerminal(stream) {
			c.streams[i], c.out = true, stream.(*os.File)
		}
	}
	if c.streams[0] {
		c.in = stdin.(*os.File)
	}
	c.interactive = c.streams[0] && c.streams[1]

	go c.serve(abort)
	return c
}

// serve does the catching, which takes long enough to be worth doing beside the start.
func (c *Console) serve(abort func(error)) {
	defer signal.Stop(c.signals)
	// Catching SIGPIPE turns it into an error, which is then passed inside.
	caught := []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCONT, unix.SIGPIPE}
	if c.out != nil {
		caught = append(caught, unix.SIGWINCH)
	}
	if !c.interactive {
		caught = append(caught, unix.SIGTSTP)
	}
	for _, s := range caught {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(c.signals, s)
		}
	}
	var job Job
	for {
		select {
		case job = <-c.jobs:
		case s := <-c.signals:
			if job != nil {
				c.pass(s.(syscall.Signal), job)
			} else if s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGTERM || s == unix.SIGHUP {
				abort(Interrupted{s.(syscall.Signal)})
			}
		case <-c.suspends:
			c.suspend(job)
		case <-c.done:
			return
		}
	}
}

// Terminal describes the pty that the command needs, or is nil.
func (c *Console) Terminal() *link.Terminal {
	if c.out == nil {
		return nil
	}
	return &link.Terminal{WindowSize: c.size(), Streams: c.streams, Cooked: !c.interactive}
}

// Interactive reports whether the command has the terminal to itself.
func (c *Console) Interactive() bool { return c.interactive }

// Screen is where the pty's output goes.
func (c *Console) Screen() io.Writer { return c.out }

func (c *Console) size() link.WindowSize {
	cols, rows, err := term.GetSize(int(c.out.Fd()))
	if err != nil || cols == 0 || rows == 0 {
		cols, rows = 80, 24
	}
	return link.WindowSize{Rows: uint16(rows), Cols: uint16(cols)}
}

// Attach passes signals and sizes to job until Close.
func (c *Console) Attach(job Job) {
	c.takeTerminal()
	c.jobs <- job
}

func (c *Console) pass(s syscall.Signal, job Job) {
	switch s {
	case unix.SIGPIPE:
	case unix.SIGWINCH:
		job.Resize(c.size())
	case unix.SIGCONT:
		c.resume(job)
	case unix.SIGTSTP:
		job.Signal(link.Signal{Number: int(s), Group: true})
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	default:
		if s == unix.SIGINT && c.out != nil {
			c.interrupted.Store(true)
		}
		// A terminal sends its signals to the whole job, and kill to one process.
		job.Signal(link.Signal{Number: int(s), Group: s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGHUP})
	}
}

// Stopped says that the command was suspended, as by Ctrl-Z.
func (c *Console) Stopped() {
	if c.interactive {
		select {
		case c.suspends <- struct{}{}:
		default:
		}
	}
}

// suspend hands the terminal back to the user's shell until `fg`.
func (c *Console) suspend(job Job) {
	c.releaseTerminal()
	_ = unix.Kill(0, unix.SIGTSTP)
	// The stop lands within this pause. With no shell above, the kernel drops it and the command goes on.
	time.Sleep(100 * time.Millisecond)
	c.resume(job)
}

func (c *Console) resume(job Job) {
	c.takeTerminal()
	if c.out != nil {
		job.Resize(c.size())
	}
	job.Signal(link.Signal{Number: int(unix.SIGCONT), Group: true})
}

// inForeground is also true of a terminal that is not this process's controlling one.
func (c *Console) inForeground() bool {
	group, err := unix.IoctlGetUint32(int(c.in.Fd()), unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

func (c *Console) takeTerminal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.interactive || c.closed.Load() || !c.inForeground() {
		return
	}
	if state, err := term.MakeRaw(int(c.in.Fd())); err == nil && c.saved == nil {
		c.saved = state
	}
}

func (c *Console) releaseTerminal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.saved != nil && c.inForeground() {
		_ = term.Restore(int(c.in.Fd()), c.saved)
		c.saved = nil
	}
}

// Keyboard returns what to read in place of stdin.
func (c *Console) Keyboard(stdin io.Reader) io.Reader {
	if c.in == nil {
		return stdin
	}
	return keyboard{c}
}

// keyboard reads only in the foreground: elsewhere a read would suspend a job
// that may never want input.
type keyboard struct{ *Console }

func (k keyboard) Read(into []byte) (int, error) {
	for wasBackground := false; !k.closed.Load(); {
		if !k.inForeground() {
			wasBackground = true
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if wasBackground {
			// `fg` sends no signal to a job that is running.
			wasBackground = false
			k.takeTerminal()
		}
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(k.in.Fd()), Events: unix.POLLIN}}, -1)
		if ready > 0 && k.inForeground() && !k.closed.Load() {
			n, err := k.in.Read(into)
			if bytes.IndexByte(into[:n], ctrlC) >= 0 {
				k.interrupted.Store(true)
			}
			return n, err
		}
	}
	return 0, io.EOF
}

// SawCtrlC reports whether the user has pressed it.
func (c *Console) SawCtrlC() bool { return c.interrupted.Load() }

// Close restores the terminal and the signals.
func (c *Console) Close() {
	c.closed.Store(true)
	close(c.done)
	c.releaseTerminal()
}

// PassOnInterrupt does what Ctrl-C would have, had it not gone to the sandbox:
// a shell leaves a loop only if its job dies of SIGINT. It returns if no shell is above.
func PassOnInterrupt() {
	if session, err := unix.Getsid(0); err != nil || session == os.Getpid() {
		return
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(0, unix.SIGINT)
	time.Sleep(time.Second)
}

// IsRaw reports whether a file is a terminal that does not return the cursor at a new line.
func IsRaw(file *os.File) bool {
	settings, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil && settings.Oflag&unix.OPOST == 0
}
