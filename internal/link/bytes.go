package link

import (
	"io"
	"slices"
)

const pieceSize = 64 << 10

// Writer sends what is written as frames of one type.
func (c *Channel) Writer(t Type) io.Writer { return frameWriter{c, t} }

type frameWriter struct {
	channel *Channel
	kind    Type
}

func (w frameWriter) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, pieceSize) {
		if err := w.channel.SendBytes(w.kind, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Reader reads what the other end's Writer sends, up to its Reply.
func (c *Channel) Reader() io.Reader { return &frameReader{channel: c} }

type frameReader struct {
	channel *Channel
	rest    []byte
	err     error
}

func (r *frameReader) Read(into []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		switch frame, err := r.channel.Receive(); {
		case err != nil:
			r.err = io.ErrUnexpectedEOF
		case frame.Type == TypeDone:
			r.err = io.EOF
		case frame.Type == TypeFailed:
			r.err = RemoteError(frame.Payload[:min(len(frame.Payload), 1024)])
		default:
			r.rest = frame.Payload
		}
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(into, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
