package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/link"
)

const (
	statusTimeout = 124
	// termGrace is how long a command that timed out has to end by itself.
	termGrace = 2 * time.Second
	inputSize = 64 << 10
)

// job is a command that runs inside.
type job struct {
	channel *link.Channel
	outputs map[link.Type]io.Writer
	console *console.Console // nil unless it is the foreground job
	taken   chan struct{}
	ended   chan struct{}
	exit    link.Exit
	err     error
	// lostOutput is why output could not be written, other than that its reader left.
	lostOutput error
}

// exec runs one command to its end, and reports whether the policy's timeout ended it.
func (s *sandbox) exec(ctx context.Context, request link.Exec, command Command, c *console.Console) (link.Exit, bool, error) {
	p := s.plan
	request.MergeStderr = sameDestination(command.Stdout, command.Stderr)
	j := &job{
		outputs: map[link.Type]io.Writer{link.TypeStdout: command.Stdout, link.TypeStderr: command.Stderr},
		console: c, taken: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	stdin := command.Stdin
	if c != nil {
		request.Terminal, stdin = c.Terminal(), c.Keyboard(stdin)
		if request.Terminal != nil {
			j.outputs[link.TypeTerminal] = c.Screen()
		}
	}
	var err error
	if j.channel, err = s.link.Open(link.TypeExec, request); err != nil {
		return link.Exit{}, false, fmt.Errorf("start the command: %w", err)
	}
	defer func() { go j.channel.Close() }()
	if c != nil {
		c.Attach(j)
	}
	go j.feed(stdin)
	go j.receive()

	var timeout <-chan time.Time
	if p.policy.Timeout > 0 {
		timeout = time.After(p.policy.Timeout)
	}
	select {
	case <-j.ended:
		if j.err != nil {
			return j.exit, false, s.explainLoss(j.err)
		}
		return j.exit, false, j.lostOutput
	case <-timeout:
		go j.Signal(link.Signal{Number: int(syscall.SIGTERM), Group: true})
		j.await(termGrace)
		s.stop()
		j.await(time.Second)
		return link.Exit{Status: statusTimeout}, true, nil
	case <-ctx.Done():
		s.stop()
		j.await(time.Second)
		return link.Exit{}, false, context.Cause(ctx)
	}
}

// await gives up after limit, since the caller's own writer may be stuck.
func (j *job) await(limit time.Duration) {
	select {
	case <-j.ended:
	case <-time.After(limit):
	}
}

func (j *job) Signal(signal link.Signal)   { _ = j.channel.Send(link.TypeSignal, signal) }
func (j *job) Resize(size link.WindowSize) { _ = j.channel.Send(link.TypeResize, size) }

// feed sends one piece of input at a time, so that little is read that the command never takes.
func (j *job) feed(stdin io.Reader) {
	var buffer []byte
	for stdin != nil {
		if buffer == nil {
			buffer = make([]byte, inputSize)
		}
		n, err := stdin.Read(buffer)
		if n > 0 {
			_ = j.channel.SendBytes(link.TypeInput, buffer[:n])
			select {
			case <-j.taken:
			case <-j.ended:
				return
			}
		}
		if err != nil {
			break
		}
	}
	_ = j.channel.SendBytes(link.TypeInput, nil)
}

func (j *job) receive() {
	defer close(j.ended)
	for {
		frame, err := j.channel.Receive()
		if err != nil {
			j.err = err
			return
		}
		switch frame.Type {
		case link.TypeStdout, link.TypeStderr, link.TypeTerminal:
			j.write(frame)
		case link.TypeInputTaken:
			select {
			case j.taken <- struct{}{}:
			default:
			}
		case link.TypeStopped:
			if j.console != nil {
				j.console.Stopped()
			}
		case link.TypeExit:
			if j.err = frame.Decode(&j.exit); j.exit.Status < 0 || j.exit.Status > 255 {
				j.err = fmt.Errorf("%d is no exit status", j.exit.Status)
			}
			return
		case link.TypeFailed:
			j.err = link.RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
			return
		}
	}
}

// write closes the command's end when ours fails, so that `yes | head` ends as it would outside.
func (j *job) write(frame link.Frame) {
	to := j.outputs[frame.Type]
	if to == nil {
		return
	}
	if _, err := to.Write(frame.Payload); err != nil {
		delete(j.outputs, frame.Type)
		if frame.Type != link.TypeTerminal && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe) {
			j.lostOutput = fmt.Errorf("the command's output is incomplete: %w", err)
		}
		_ = j.channel.SendBytes(link.TypeCloseOutput, []byte{byte(frame.Type)})
	}
}

// sameDestination reports whether two writers are one, as after 2>&1.
func sameDestination(a, b io.Writer) (same bool) {
	fileA, aIsFile := a.(*os.File)
	fileB, bIsFile := b.(*os.File)
	if aIsFile && bIsFile {
		infoA, _ := fileA.Stat()
		infoB, _ := fileB.Stat()
		return os.SameFile(infoA, infoB)
	}
	defer func() { _ = recover() }() // not every writer can be compared
	return a == b
}
