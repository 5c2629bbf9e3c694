// Package console makes a sandboxed command behave as this process's own
// foreground job: it lends it the terminal, and passes signals on.
package console

import (
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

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
	saved *modes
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
	for _, s := range c.caught() {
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
			} else if s == syscall.SIGINT || s == syscall.SIGQUIT || s == syscall.SIGTERM || s == syscall.SIGHUP {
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
	c.followSize(job)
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

// Keyboard returns what to read in place of stdin.
func (c *Console) Keyboard(stdin io.Reader) io.Reader {
	if c.in == nil {
		return stdin
	}
	return keyboard{c}
}

// SawCtrlC reports whether the user has pressed it.
func (c *Console) SawCtrlC() bool { return c.interrupted.Load() }

// Close restores the terminal and the signals.
func (c *Console) Close() {
	c.closed.Store(true)
	close(c.done)
	c.releaseTerminal()
}
