// Package job connects a command that runs inside to its caller's streams and terminal.
package job

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/link"
)

const inputSize = 64 << 10

// Streams are the caller's. Any may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Console is set for the foreground job.
	Console *console.Console
	// Saw is shown each frame that arrives, and Typed is told of input.
	Saw   func(link.Frame)
	Typed func([]byte)
	// Filter may hold back a frame of output, or change it.
	Filter func(link.Frame) []link.Frame
	// Leave is set for a command that goes on without its caller. It is called
	// at the LeaveKey, and in place of passing on a signal that would end the caller.
	Leave func()
}

// Describe tells the guest how to arrange a command's streams.
func (s Streams) Describe(request *link.Exec) {
	if request.MergeStderr = sameDestination(s.Stdout, s.Stderr); s.Console != nil {
		request.Terminal = s.Console.Terminal()
	}
	request.NoInput = s.hasNoInput()
}

func (s Streams) hasNoInput() bool { return s.Stdin == nil && s.Console == nil }

// Job is a command that runs. Exit and the errors are set once Ended is closed.
type Job struct {
	Streams
	Ended chan struct{}
	Exit  link.Exit
	// Err is why no Exit came. LostOutput is why output could not be written, other than that its reader left.
	Err, LostOutput error

	channel *link.Channel
	outputs map[link.Type]io.Writer
	taken   chan struct{}
	showing sync.Mutex
}

// Start serves the channel of a command.
func Start(channel *link.Channel, s Streams) *Job {
	j := &Job{
		Streams: s, channel: channel, taken: make(chan struct{}, 1), Ended: make(chan struct{}),
		outputs: map[link.Type]io.Writer{link.TypeStdout: s.Stdout, link.TypeStderr: s.Stderr, link.TypeTerminal: s.Stdout},
	}
	if s.Console != nil && s.Console.Terminal() != nil {
		j.outputs[link.TypeTerminal] = s.Console.Screen()
	}
	if s.Console != nil {
		s.Console.Attach(j)
		s.Stdin = s.Console.Keyboard(s.Stdin)
	}
	if s.Leave != nil && s.Stdin != nil {
		s.Stdin = untilLeaveKey{s.Stdin, s.Leave}
	}
	if !s.hasNoInput() {
		go j.feed(s.Stdin)
	}
	go j.receive()
	return j
}

// Await gives up after limit, since the caller's own writer may be stuck.
func (j *Job) Await(limit time.Duration) {
	select {
	case <-j.Ended:
	case <-time.After(limit):
	}
}

// Signal implements console.Job.
func (j *Job) Signal(signal link.Signal) {
	if j.Leave == nil {
		_ = j.channel.Send(link.TypeSignal, signal)
	} else if slices.Contains([]syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP}, syscall.Signal(signal.Number)) {
		j.Leave()
	}
}

// LeaveKey is Ctrl-].
const LeaveKey = 0x1d

type untilLeaveKey struct {
	io.Reader
	leave func()
}

// leaveKeys has the key as the kitty, xterm and Windows protocols send it too, once a program has turned them on.
var leaveKeys = []string{string(rune(LeaveKey)), "\x1b[93;5u", "\x1b[27;5;93~", "\x1b[221;27;29;1;"}

func (r untilLeaveKey) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	if slices.ContainsFunc(leaveKeys, func(key string) bool { return strings.Contains(string(into[:n]), key) }) {
		r.leave()
		return 0, io.EOF
	}
	return n, err
}

// Resize implements console.Job.
func (j *Job) Resize(size link.WindowSize) { _ = j.channel.Send(link.TypeResize, size) }

// Between calls do unless a piece of output is being written.
func (j *Job) Between(do func()) {
	if j.showing.TryLock() {
		defer j.showing.Unlock()
		do()
	}
}

func (j *Job) show(frame link.Frame) {
	j.showing.Lock()
	defer j.showing.Unlock()
	frames := []link.Frame{frame}
	if j.Filter != nil {
		frames = j.Filter(frame)
	}
	for _, frame := range frames {
		if j.Saw != nil {
			j.Saw(frame)
		}
		j.write(frame)
	}
}

// feed sends one piece of input at a time, so that little is read that the command never takes.
func (j *Job) feed(stdin io.Reader) {
	var buffer []byte
	for stdin != nil {
		if buffer == nil {
			buffer = make([]byte, inputSize)
		}
		n, err := stdin.Read(buffer)
		if n > 0 {
			if j.Typed != nil {
				j.Typed(buffer[:n])
			}
			_ = j.channel.SendBytes(link.TypeInput, buffer[:n])
			select {
			case <-j.taken:
			case <-j.Ended:
				return
			}
		}
		if err != nil {
			break
		}
	}
	_ = j.channel.SendBytes(link.TypeInput, nil)
}

func (j *Job) receive() {
	defer close(j.Ended)
	for {
		frame, err := j.channel.Receive()
		if err != nil {
			j.Err = err
			return
		}
		j.show(frame)
		switch frame.Type {
		case link.TypeInputTaken:
			select {
			case j.taken <- struct{}{}:
			default:
			}
		case link.TypeStopped:
			if j.Console != nil {
				j.Console.Stopped()
			}
		case link.TypeExit:
			if j.Err = frame.Decode(&j.Exit); j.Exit.Status < 0 || j.Exit.Status > 255 {
				j.Err = fmt.Errorf("%d is no exit status", j.Exit.Status)
			}
			return
		case link.TypeFailed:
			j.Err = link.RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
			return
		}
	}
}

// write closes the command's end when ours fails, so that `yes | head` ends as it would outside.
func (j *Job) write(frame link.Frame) {
	to := j.outputs[frame.Type]
	if to == nil {
		return
	}
	if _, err := to.Write(frame.Payload); err != nil {
		delete(j.outputs, frame.Type)
		if frame.Type != link.TypeTerminal && !isBrokenPipe(err) && !errors.Is(err, io.ErrClosedPipe) {
			j.LostOutput = fmt.Errorf("the command's output is incomplete: %w", err)
		}
		_ = j.channel.SendBytes(link.TypeCloseOutput, []byte{byte(frame.Type)})
	}
}

// sameDestination reports whether two writers are one, as after 2>&1.
func sameDestination(a, b io.Writer) (same bool) {
	fileA, aIsFile := a.(*os.File)
	fileB, bIsFile := b.(*os.File)
	if aIsFile && bIsFile {
		return sameFile(fileA, fileB)
	}
	defer func() { _ = recover() }() // not every writer can be compared
	return a == b
}
