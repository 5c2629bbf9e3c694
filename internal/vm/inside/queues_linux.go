package inside

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm/line"
)

// sender writes to the line, whichever that is by then. A failure needs no report: the reader sees it too.
type sender struct {
	mu      sync.Mutex
	woken   *sync.Cond
	channel *link.Channel
	hushed  bool
}

func newSender() *sender {
	s := &sender{}
	s.woken = sync.NewCond(&s.mu)
	return s
}

func (s *sender) use(channel *link.Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channel = channel
}

func (s *sender) setHushed(hushed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hushed = hushed
	s.woken.Broadcast()
}

func (s *sender) isHushed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hushed
}

// send waits until it may, and then does unless the frame is stale.
func (s *sender) send(t link.Type, payload []byte, stale *atomic.Bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.hushed {
		s.woken.Wait()
	}
	if stale == nil || !stale.Load() {
		_ = s.channel.SendBytes(t, payload)
	}
}

func (s *sender) answer(answer line.Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.channel.Send(line.TypeAnswer, answer)
}

// inbox holds the link's bytes until the guest takes them. The link's own windows bound it.
type inbox struct {
	stream  io.WriteCloser
	closed  atomic.Bool
	arrived chan struct{}

	mu      sync.Mutex
	waiting net.Buffers
}

func newInbox(stream io.WriteCloser) *inbox {
	b := &inbox{stream: stream, arrived: make(chan struct{}, 1)}
	go func() {
		for !b.closed.Load() {
			<-b.arrived
			b.mu.Lock()
			taken := b.waiting
			b.waiting = nil
			b.mu.Unlock()
			_, _ = taken.WriteTo(stream)
		}
	}()
	return b
}

func (b *inbox) put(data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, data)
	select {
	case b.arrived <- struct{}{}:
	default:
	}
}

func (b *inbox) close() {
	b.closed.Store(true)
	b.stream.Close()
	b.put(nil)
}
