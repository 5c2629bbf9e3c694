package console

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/procs"
)

const (
	ctrlZ = 0x1a
	// sizeInterval is how often the size is read. Only a reader of key events is told of a change, and keys are read as text.
	sizeInterval = 100 * time.Millisecond
	// plainKeys turns off the key and focus reports that a pseudoconsole asks for, in case it was killed before it could.
	plainKeys = "\x1b[?9001l\x1b[?1004l"

	escapes = windows.ENABLE_PROCESSED_OUTPUT | windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING
	cooked  = windows.ENABLE_ECHO_INPUT | windows.ENABLE_LINE_INPUT | windows.ENABLE_PROCESSED_INPUT
)

type modes struct{ in, out uint32 }

func handle(file *os.File) windows.Handle { return windows.Handle(file.Fd()) }

// Prepare has those of the outputs that are consoles obey escape sequences.
func Prepare(outputs ...*os.File) {
	for _, file := range outputs {
		var mode uint32
		if windows.GetConsoleMode(handle(file), &mode) == nil {
			_ = windows.SetConsoleMode(handle(file), mode|escapes)
		}
	}
}

// Go gives Ctrl-C and Ctrl-Break as SIGINT, and the closing of the window as SIGTERM.
func (c *Console) caught() []os.Signal { return []os.Signal{syscall.SIGINT, syscall.SIGTERM} }

func (c *Console) pass(s syscall.Signal, job Job) {
	if s == syscall.SIGINT && c.out != nil {
		c.interrupted.Store(true)
	}
	job.Signal(link.Signal{Number: int(s), Group: true})
}

// suspend lets the command go on, since no shell here could bring it back.
func (c *Console) suspend(job Job) { job.Signal(link.Signal{Number: int(procs.Continue), Group: true}) }

func (c *Console) followSize(job Job) {
	if c.out == nil {
		return
	}
	go func() {
		ticks := time.NewTicker(sizeInterval)
		defer ticks.Stop()
		for told := (link.WindowSize{}); ; {
			select {
			case <-c.done:
				return
			case <-ticks.C:
			}
			if size := c.size(); size != told {
				told = size
				job.Resize(size)
			}
		}
	}()
}

func (c *Console) takeTerminal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var before modes
	if !c.interactive || c.closed.Load() || c.saved != nil ||
		windows.GetConsoleMode(handle(c.in), &before.in) != nil || windows.GetConsoleMode(handle(c.out), &before.out) != nil {
		return
	}
	c.saved = &before
	_ = windows.SetConsoleMode(handle(c.in), before.in&^cooked|windows.ENABLE_VIRTUAL_TERMINAL_INPUT)
	_ = windows.SetConsoleMode(handle(c.out), before.out|escapes|windows.DISABLE_NEWLINE_AUTO_RETURN)
}

func (c *Console) releaseTerminal() {
	if c.in != nil {
		// A read that still waits would take the next line from whoever asks for it.
		_ = windows.CancelIoEx(handle(c.in), nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.saved != nil {
		_, _ = c.out.WriteString(plainKeys)
		_ = windows.SetConsoleMode(handle(c.in), c.saved.in)
		_ = windows.SetConsoleMode(handle(c.out), c.saved.out)
		c.saved = nil
	}
}

type keyboard struct{ *Console }

func (k keyboard) Read(into []byte) (int, error) {
	if k.closed.Load() {
		return 0, io.EOF
	}
	n, err := k.in.Read(into)
	if errors.Is(err, io.EOF) && k.interactive && !k.closed.Load() {
		// Go takes this key for the end of input, even in raw mode.
		return copy(into, []byte{ctrlZ}), nil
	}
	if bytes.IndexByte(into[:n], ctrlC) >= 0 {
		k.interrupted.Store(true)
	}
	return n, err
}

// PassOnInterrupt returns: no shell of Windows asks how its job died.
func PassOnInterrupt() {}

// IsRaw reports whether a file is a console that does not return the cursor at a new line.
func IsRaw(file *os.File) bool {
	var mode uint32
	return windows.GetConsoleMode(handle(file), &mode) == nil && mode&windows.DISABLE_NEWLINE_AUTO_RETURN != 0
}

// HasInput waits until a console has an event, such as a key, without limit if within is negative.
func HasInput(terminal *os.File, within time.Duration) bool {
	limit := uint32(windows.INFINITE)
	if within >= 0 {
		limit = uint32(within.Milliseconds())
	}
	event, _ := windows.WaitForSingleObject(handle(terminal), limit)
	return event != uint32(windows.WAIT_TIMEOUT)
}

// DropInput discards what has been typed and not read.
func DropInput(terminal *os.File) { _ = windows.FlushConsoleInputBuffer(handle(terminal)) }
