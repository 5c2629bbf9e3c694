//go:build unix

package console

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

type modes = term.State

// Prepare does nothing here: a terminal takes escape sequences as it is.
func Prepare(...*os.File) {}

func (c *Console) caught() []os.Signal {
	// Catching SIGPIPE turns it into an error, which is then passed inside.
	caught := []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2, unix.SIGCONT, unix.SIGPIPE}
	if c.out != nil {
		caught = append(caught, unix.SIGWINCH)
	}
	if !c.interactive {
		caught = append(caught, unix.SIGTSTP)
	}
	return caught
}

// followSize leaves that to SIGWINCH.
func (c *Console) followSize(Job) {}

func (c *Console) pass(s syscall.Signal, job Job) {
	switch s {
	case unix.SIGPIPE:
	case unix.SIGWINCH:
		job.Resize(c.size())
	case unix.SIGCONT:
		c.resume(job)
	case unix.SIGTSTP:
		job.Signal(link.Signal{Number: procs.OnLinux(s), Group: true})
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	default:
		if s == unix.SIGINT && c.out != nil {
			c.interrupted.Store(true)
		}
		// A terminal sends its signals to the whole job, and kill to one process.
		job.Signal(link.Signal{Number: procs.OnLinux(s), Group: s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGHUP})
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
	job.Signal(link.Signal{Number: procs.OnLinux(unix.SIGCONT), Group: true})
}

// inForeground is also true of a terminal that is not this process's controlling one.
func (c *Console) inForeground() bool {
	group, err := foregroundGroup(c.in)
	return err != nil || group == unix.Getpgrp()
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
		if HasInput(k.in, -time.Millisecond) && k.inForeground() && !k.closed.Load() {
			n, err := k.in.Read(into)
			if bytes.IndexByte(into[:n], ctrlC) >= 0 {
				k.interrupted.Store(true)
			}
			return n, err
		}
	}
	return 0, io.EOF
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
	settings, err := unix.IoctlGetTermios(int(file.Fd()), getTermios)
	return err == nil && settings.Oflag&unix.OPOST == 0
}
