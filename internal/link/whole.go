package link

import (
	"encoding/binary"
	"io"
)

// wholeFrames sends a small frame of yamux's in one write. Its header alone would wake the other end for nothing.
type wholeFrames struct {
	io.ReadWriteCloser
	// held is a header whose body comes next. inBody is also true if the header was sent.
	held   []byte
	inBody bool
}

const headerSize, typeData, smallBody = 12, 0, 8 << 10

// Write is called by one goroutine, with a header or with a whole body.
func (w *wholeFrames) Write(data []byte) (int, error) {
	whole := data
	if w.inBody {
		if w.inBody = false; len(w.held) > 0 {
			whole, w.held = append(w.held, data...), w.held[:0]
		}
	} else if len(data) == headerSize && data[1] == typeData {
		size := binary.BigEndian.Uint32(data[8:])
		if w.inBody = size > 0; w.inBody && size <= smallBody {
			w.held = append(w.held, data...)
			return len(data), nil
		}
	}
	if _, err := w.ReadWriteCloser.Write(whole); err != nil {
		return 0, err
	}
	return len(data), nil
}
