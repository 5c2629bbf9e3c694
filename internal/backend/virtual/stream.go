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
	// arrived holds what comes before the link has a reader, so that the answers behind it get through. nil is the end.
	arrived chan []byte
	closed  chan struct{}
	closing sync.Once

	mu      sync.Mutex
	channel *link.Channel
	waiting []byte
}

func newStream() *stream {
	const mostFrames = 64
	reader, writer := io.Pipe()
	s := &stream{PipeReader: reader, arrived: make(chan []byte, mostFrames), closed: make(chan struct{})}
	go func() {
		for {
			select {
			case data := <-s.arrived:
				if data == nil {
					s.Close()
				}
				_, _ = writer.Write(data)
			case <-s.closed:
				return
			}
		}
	}()
	return s
}

func (s *stream) deliver(data []byte) {
	select {
	case s.arrived <- data:
	case <-s.closed:
	}
}

// end is Close, once what has arrived is read.
func (s *stream) end() { s.deliver(nil) }

func (s *stream) Close() error {
	s.closing.Do(func() { close(s.closed) })
	return s.PipeReader.Close()
}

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
