package container

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
)

// leaveTimeout is how long an engine's program has to end once its input has.
const leaveTimeout = 10 * time.Second

// piped is an engine's program, whose stdin and stdout lead to a process in a container.
type piped struct {
	in     *os.File
	out    timedReader
	stderr engine.Tail
	kill   context.CancelFunc
	ended  chan struct{}
	// failure is set before ended is closed.
	failure error
}

type timedReader interface {
	io.ReadCloser
	SetReadDeadline(time.Time) error
}

// timed gives a pipe the deadlines that it lacks on Windows.
func timed(pipe *os.File) timedReader {
	if pipe.SetReadDeadline(time.Time{}) == nil {
		return pipe
	}
	near, far := net.Pipe()
	go func() {
		defer pipe.Close()
		defer far.Close()
		_, _ = io.Copy(far, pipe)
	}()
	return near
}

func startPiped(e engine.Address, args ...string) (*piped, error) {
	stdin, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	if err != nil {
		in.Close()
		return nil, err
	}
	defer stdout.Close()
	ctx, kill := context.WithCancel(context.Background())
	p, command := &piped{in: in, out: timed(out), kill: kill, ended: make(chan struct{})}, e.Command(ctx, args...)
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, &p.stderr
	if err := command.Start(); err != nil {
		p.hangUp()
		kill()
		return nil, err
	}
	go func() {
		defer close(p.ended)
		p.failure = command.Wait()
		// Something that it has started may still hold the pipe.
		_ = p.out.SetReadDeadline(time.Now().Add(time.Second))
	}()
	return p, nil
}

func (p *piped) Read(into []byte) (int, error)  { return p.out.Read(into) }
func (p *piped) Write(data []byte) (int, error) { return p.in.Write(data) }

func (p *piped) hangUp() {
	p.in.Close()
	p.out.Close()
}

// Close ends the input, and reading. The program can still write, or it would die of a broken pipe.
func (p *piped) Close() error {
	p.in.Close()
	return p.out.SetReadDeadline(time.Unix(1, 0))
}

// end reports whether the program has ended well, and by itself.
func (p *piped) end() bool {
	p.in.Close()
	defer p.hangUp()
	defer p.kill()
	go func() {
		_ = p.out.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, p.out)
	}()
	select {
	case <-p.ended:
		return p.failure == nil
	case <-time.After(leaveTimeout):
		return false
	}
}

// complaint returns what the program has said of a link that broke.
func (p *piped) complaint() string {
	select {
	case <-p.ended:
		if p.stderr.String() == "" && p.failure != nil {
			return p.failure.Error()
		}
	case <-time.After(2 * time.Second):
	}
	return p.stderr.String()
}

// lastWords blames the engine if that is what has gone.
func (p *piped) lastWords(e engine.Address) string {
	complaint := p.complaint()
	if _, err := e.Output(context.Background(), "ps", "--quiet", "--last=1"); err != nil {
		return strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
	}
	if complaint == "" || strings.HasPrefix(complaint, "exit status") {
		return "its container was stopped"
	}
	return e.Explain(complaint).Error()
}
