package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/hutch/hutch/internal/link"
)

const (
	chunkSize = 32 << 10
	pipeSize  = 64 << 10
	// flushPatience bounds the wait for a closed console's last output, which a background process can hold up.
	flushPatience = 2 * time.Second

	ctrlC     = "\x03"
	endOfFile = "\x1a\r" // Ctrl-Z, Enter
)

var peekNamedPipe = windows.NewLazySystemDLL("kernel32.dll").NewProc("PeekNamedPipe")

// streams are a process's stdin, stdout and stderr. They are anonymous pipes, which an AppContainer
// may make, but which take no deadlines.
type streams struct {
	// child is nil where a stream is the console.
	child   [3]*os.File
	input   *os.File
	outputs map[link.Type]*output
	// keys is what is typed at the pseudoconsole, if there is one.
	keys *os.File

	mu      sync.Mutex
	console windows.Handle
}

type output struct {
	*os.File
	stopping atomic.Bool
	pumped   chan struct{}
}

func pipe() (reader, writer *os.File, err error) {
	var r, w windows.Handle
	if err := windows.CreatePipe(&r, &w, nil, pipeSize); err != nil {
		return nil, nil, os.NewSyscallError("CreatePipe", err)
	}
	return os.NewFile(uintptr(r), "pipe"), os.NewFile(uintptr(w), "pipe"), nil
}

func openStreams(request link.Exec) (_ *streams, err error) {
	s := &streams{outputs: map[link.Type]*output{}}
	defer func() {
		if err != nil {
			s.closeChildEnds()
			s.close()
		}
	}()
	var onTerminal [3]bool
	var screen *os.File
	if t := request.Terminal; t != nil {
		if screen, err = s.newOutput(link.TypeTerminal); err != nil {
			return nil, err
		}
		// A pseudoconsole paints the whole screen and echoes, so it cannot share the user's with a pipeline.
		if onTerminal = t.Streams; t.Cooked {
			onTerminal[0] = false
		} else if err = s.openConsole(t.WindowSize, screen); err != nil {
			screen.Close()
			return nil, fmt.Errorf("open a terminal: %w", err)
		}
		if !t.Cooked || !onTerminal[1] && !onTerminal[2] {
			screen.Close()
			screen = nil
		}
	}
	if s.input = s.keys; !onTerminal[0] {
		s.child[0], s.input, err = pipe()
	}
	for i, kind := range []link.Type{link.TypeStdout, link.TypeStderr} {
		switch {
		case onTerminal[i+1]:
			s.child[i+1] = screen
		case kind == link.TypeStderr && request.MergeStderr:
			s.child[2] = s.child[1]
		case err == nil:
			s.child[i+1], err = s.newOutput(kind)
		}
	}
	return s, err
}

func (s *streams) newOutput(kind link.Type) (*os.File, error) {
	reader, writer, err := pipe()
	if err == nil {
		s.outputs[kind] = &output{File: reader, pumped: make(chan struct{})}
	}
	return writer, err
}

func (s *streams) openConsole(size link.WindowSize, screen *os.File) error {
	if windows.NewLazySystemDLL("kernel32.dll").NewProc("CreatePseudoConsole").Find() != nil {
		return fmt.Errorf("it needs Windows 10 version 1809: %w", errors.ErrUnsupported)
	}
	typed, keys, err := pipe()
	if err != nil {
		return err
	}
	defer typed.Close()
	s.keys = keys
	return windows.CreatePseudoConsole(coordOf(size), windows.Handle(typed.Fd()), windows.Handle(screen.Fd()), 0, &s.console)
}

// coordOf avoids zero, which a pseudoconsole refuses.
func coordOf(size link.WindowSize) windows.Coord {
	return windows.Coord{X: int16(min(cmp.Or(size.Cols, 80), math.MaxInt16)), Y: int16(min(cmp.Or(size.Rows, 24), math.MaxInt16))}
}

func (s *streams) resize(size link.WindowSize) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.console != 0 {
		_ = windows.ResizePseudoConsole(s.console, coordOf(size))
	}
}

// interrupt types Ctrl-C, and reports whether there is a console to type it at.
func (s *streams) interrupt() bool {
	if s.keys != nil {
		go func() { _, _ = s.keys.WriteString(ctrlC) }() // full input must not delay the next signal
	}
	return s.keys != nil
}

// hangUp closes the console, which tells its processes to end. Before Windows 11 24H2 that waits until its output is read.
func (s *streams) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.console != 0 {
		go windows.ClosePseudoConsole(s.console)
		s.console = 0
	}
}

// feed writes to stdin. No data means that there will be no more.
func (s *streams) feed(data []byte) error {
	if len(data) == 0 {
		if s.input != s.keys {
			return s.input.Close()
		}
		data = []byte(endOfFile)
	}
	_, err := s.input.Write(data)
	return err
}

func (s *streams) closeOutput(kind link.Type) {
	if out := s.outputs[kind]; out != nil {
		out.Close()
	}
}

func (s *streams) closeChildEnds() {
	for _, file := range s.child {
		file.Close()
	}
}

func (s *streams) close() {
	s.hangUp()
	s.input.Close()
	s.keys.Close()
	for _, out := range s.outputs {
		out.Close()
	}
}

// linger drops the output of the background processes that go on, whose writes would otherwise fail.
func (s *streams) linger() {
	if s.input != s.keys {
		s.input.Close()
	}
	for _, out := range s.outputs {
		go func() { _, _ = io.Copy(io.Discard, out.File) }()
	}
}

func (s *streams) pumpTo(channel *link.Channel) {
	for kind, out := range s.outputs {
		go out.pump(channel, kind)
	}
}

// finish returns once all that the command wrote has been sent. Background processes may hold the pipes for ever.
func (s *streams) finish(hangUp bool) {
	if s.keys != nil {
		// A console paints a moment after the write, and for certain only when it closes.
		patience := 100 * time.Millisecond
		if hangUp {
			s.hangUp()
			patience = flushPatience
		}
		select {
		case <-s.outputs[link.TypeTerminal].pumped:
		case <-time.After(patience):
		}
	}
	for _, out := range s.outputs {
		out.stop()
	}
}

// stop cancels again and again, since the pump may be just about to read.
func (o *output) stop() {
	for o.stopping.Store(true); ; {
		o.withHandle(func(pipe uintptr) { _ = windows.CancelIoEx(windows.Handle(pipe), nil) })
		select {
		case <-o.pumped:
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// pump sends output until it ends or, after stop, until none is buffered.
func (o *output) pump(channel *link.Channel, kind link.Type) {
	defer close(o.pumped)
	buffer := make([]byte, chunkSize)
	for !o.stopping.Load() {
		n, err := o.Read(buffer)
		if err != nil {
			break
		}
		if channel.SendBytes(kind, buffer[:n]) != nil {
			return
		}
	}
	var left uint32
	o.withHandle(func(pipe uintptr) { _, _, _ = peekNamedPipe.Call(pipe, 0, 0, 0, uintptr(unsafe.Pointer(&left)), 0) })
	for left > 0 {
		n, err := o.Read(buffer[:min(left, chunkSize)])
		if err != nil || channel.SendBytes(kind, buffer[:n]) != nil {
			return
		}
		left -= uint32(n)
	}
}

// withHandle does nothing once the pipe is closed.
func (o *output) withHandle(use func(uintptr)) {
	if raw, err := o.SyscallConn(); err == nil {
		_ = raw.Control(use)
	}
}
