package virtual

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm"
	"github.com/hutch/hutch/internal/vm/line"
	"github.com/hutch/hutch/internal/vm/share"
)

// fileWorkers bounds the requests for files that are served at once.
const fileWorkers = 16

// connection is the keeper's end of one machine's line.
type connection struct {
	machine vm.Machine
	channel *link.Channel
	files   *share.Server
	// stream is nil until the link may begin.
	stream atomic.Pointer[stream]
	// workers has an entry for each request for files that is being served.
	workers chan struct{}
	answers chan line.Answer
	// turn is held from a request to its answer.
	turn chan struct{}
	// broken is closed when nothing more can arrive. gone is what the init has said of the guest's end.
	broken chan struct{}
	gone   atomic.Pointer[string]
}

func connect(machine vm.Machine, files *share.Server) *connection {
	c := &connection{
		machine: machine, channel: link.NewChannel(unclosed{machine.Line()}), files: files,
		workers: make(chan struct{}, fileWorkers), answers: make(chan line.Answer, 1), turn: make(chan struct{}, 1), broken: make(chan struct{}),
	}
	go c.receive()
	return c
}

type unclosed struct{ io.ReadWriter }

func (unclosed) Close() error { return nil }

// receive goes on after the guest has gone, since the init has yet to write the disk out.
func (c *connection) receive() {
	endLink := func() {
		if s := c.stream.Load(); s != nil {
			s.end()
		}
	}
	defer endLink()
	defer close(c.broken)
	for {
		frame, err := c.channel.Receive()
		if err != nil {
			return
		}
		switch s := c.stream.Load(); {
		case frame.Type == line.TypeLink && s != nil:
			s.deliver(frame.Payload)
		case frame.Type == line.TypeFiles && len(frame.Payload) <= share.MaxMessage:
			c.workers <- struct{}{}
			go c.serveFiles(frame.Payload)
		case frame.Type == line.TypeAnswer:
			var answer line.Answer
			if frame.Decode(&answer) != nil || len(c.answers) > 0 {
				return
			}
			c.answers <- answer
		case frame.Type == line.TypeGone:
			c.gone.Store(new(printable(string(frame.Payload))))
			endLink()
		default:
			return
		}
	}
}

func (c *connection) serveFiles(request []byte) {
	defer func() { <-c.workers }()
	if reply := c.files.Handle(request); reply != nil {
		_ = c.channel.SendBytes(line.TypeFiles, reply)
	}
}

// drain returns when each request for files that has arrived is answered.
func (c *connection) drain(ctx context.Context) error {
	for range fileWorkers {
		select {
		case c.workers <- struct{}{}:
			defer func() { <-c.workers }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// askWithin ends a machine that does not answer: a late answer would be taken for the next.
func (c *connection) askWithin(ctx context.Context, patience time.Duration, request line.Request) (line.Answer, error) {
	ctx, cancel := withPatience(ctx, patience)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return line.Answer{}, context.Cause(ctx)
	}
	go func() { _ = c.channel.Send(line.TypeRequest, request) }()
	return c.await(ctx)
}

func (c *connection) await(ctx context.Context) (answer line.Answer, err error) {
	select {
	case answer = <-c.answers:
	case <-c.broken:
		if len(c.answers) == 0 {
			return answer, c.explain(errors.New("the machine ended"))
		}
		answer = <-c.answers
	case <-ctx.Done():
		return answer, c.explain(context.Cause(ctx))
	}
	if answer.Failure != "" {
		err = errors.New(printable(answer.Failure))
	}
	return answer, err
}

func (c *connection) explain(err error) error {
	next := "if the kernel is the cause, name another under [vm] in config.toml; `hutch doctor` checks the rest"
	if c.machine.Close(); errors.Is(err, errSilent) {
		next = morePatience + "; " + next
	}
	return hint.Wrap(fmt.Errorf("%w; its last words: %s", err, cmp.Or(c.machine.LastWords(), "none")), next)
}

func (c *connection) lastWords() string {
	if gone := c.gone.Load(); gone != nil {
		return *gone
	}
	select {
	case <-c.broken:
		c.machine.Close() // so that all of them have been read
		return "its machine ended: " + cmp.Or(c.machine.LastWords(), "it said nothing")
	default:
		return ""
	}
}

// close leaves the link as it is.
func (c *connection) close() {
	c.stream.Store(nil)
	c.machine.Close()
}

func printable(text string) string {
	return strings.Map(func(r rune) rune { return map[bool]rune{true: r, false: ' '}[unicode.IsPrint(r)] }, text[:min(len(text), 1024)])
}
