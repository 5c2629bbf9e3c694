package gate

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/hutch/hutch/internal/secret"
)

// The bits of a WebSocket frame's first two bytes (RFC 6455, section 5.2).
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	maskedBit    = 0x80
	length16     = 126
	length64     = 127

	// maxFragment bounds memory: a longer frame goes on as several fragments.
	maxFragment = 1 << 20
)

// scrubWebSocket passes on a server's frames. It has to know their borders,
// because a header between two fragments would split a secret unseen.
func scrubWebSocket(to io.Writer, from io.Reader, scrub *secret.Scrubber) error {
	for {
		first, length, err := readFrameHeader(from)
		if err != nil {
			return err
		}
		for more := true; more; first &= finalBit { // later pieces are continuations
			piece := make([]byte, min(length, maxFragment))
			if _, err := io.ReadFull(from, piece); err != nil {
				return err
			}
			length -= uint64(len(piece))
			more = length > 0
			head := first
			if more {
				head &^= finalBit
			}
			if first&controlBit != 0 {
				piece = scrub.Bytes(piece)
			} else {
				piece = scrub.Next(piece, head&finalBit != 0)
			}
			if _, err := to.Write(appendFrame(head, piece)); err != nil {
				return err
			}
		}
	}
}

func readFrameHeader(from io.Reader) (first byte, length uint64, err error) {
	var start [2]byte
	if _, err := io.ReadFull(from, start[:]); err != nil {
		return 0, 0, err
	}
	if start[0]&reservedBits != 0 || start[1]&maskedBit != 0 {
		return 0, 0, errors.New("a compressed or masked frame cannot be checked for secrets")
	}
	switch length = uint64(start[1]); length {
	case length16:
		var short uint16
		err = binary.Read(from, binary.BigEndian, &short)
		length = uint64(short)
	case length64:
		err = binary.Read(from, binary.BigEndian, &length)
	}
	return start[0], length, err
}

func appendFrame(first byte, payload []byte) []byte {
	frame := []byte{first}
	switch n := len(payload); {
	case n < length16:
		frame = append(frame, byte(n))
	case n <= math.MaxUint16:
		frame = binary.BigEndian.AppendUint16(append(frame, length16), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, length64), uint64(n))
	}
	return append(frame, payload...)
}
