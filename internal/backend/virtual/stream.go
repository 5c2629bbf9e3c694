package virtual

import (
	"io"
	"sync"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/vm/line"
)

// stream is the link's bytes, on whichever line there is. While there is none they wait, within the link's own windows.
type stream struct {
	*io.PipeReader
	incoming *io.PipeWriter

	mu      sync.Mutex
	channel *link.Channel
	waiting []byte
}

func newStream() *stream {
	reader, writer := io.Pipe()
	return &stream{PipeReader: reader, incoming: writer}
}

func (s *stream) deliver(data []byte) { _, _ = s.incoming.Write(data) }

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel == nil {
		s.waiting = append(s.waiting, data...)
		return len(data), nil
	}
	return s.channel.Writer(line.TypeLink).Write(data)
}

// use takes nil to hold the bytes back.
func (s *stream) use(channel *link.Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel = channel; channel != nil {
		_, _ = channel.Writer(line.TypeLink).Write(s.waiting)
		s.waiting = nil
	}
}
