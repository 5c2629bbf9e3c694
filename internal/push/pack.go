package push

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
)

// maxExpansion bounds the work of finding a pack's end, in multiples of its limit.
const maxExpansion = 8

var (
	errTooLarge = errors.New("the pack is too large")
	errNoPack   = errors.New("its pack is damaged")
)

// tap keeps a copy of exactly what is read. As an io.ByteReader it keeps zlib from reading ahead.
type tap struct {
	from *bufio.Reader
	copy *bufio.Writer
	left int64
}

func (t *tap) Read(into []byte) (int, error) {
	n, err := t.from.Read(into)
	if t.left -= int64(n); t.left < 0 {
		return 0, errTooLarge
	}
	_, _ = t.copy.Write(into[:n]) // Flush tells
	return n, err
}

func (t *tap) ReadByte() (byte, error) {
	b, err := t.from.ReadByte()
	if t.left--; t.left < 0 {
		return 0, errTooLarge
	}
	_ = t.copy.WriteByte(b)
	return b, err
}

// skipNumber passes over one whose bytes have the high bit set until the last, and returns the first.
func (t *tap) skipNumber() (first byte, err error) {
	first, err = t.ReadByte()
	for b := first; err == nil && b >= 0x80; {
		b, err = t.ReadByte()
	}
	return first, err
}

// copyPack copies one pack (gitformat-pack(5)) and no more. Only its own structure says where it ends.
func copyPack(to io.Writer, from *bufio.Reader, idSize, limit int64) error {
	const offsetDelta, idDelta = 6, 7
	t := &tap{from, bufio.NewWriter(to), limit}
	var header struct {
		Magic            [4]byte
		Version, Objects uint32
	}
	if err := binary.Read(t, binary.BigEndian, &header); err != nil || string(header.Magic[:]) != "PACK" {
		return errNoPack
	}
	var content io.ReadCloser
	expanded := min(limit, 1<<50) * maxExpansion
	for range header.Objects {
		first, err := t.skipNumber()
		if kind := first >> 4 & 7; err == nil && kind == offsetDelta {
			_, err = t.skipNumber()
		} else if err == nil && kind == idDelta {
			_, err = io.CopyN(io.Discard, t, idSize)
		}
		if err == nil && content == nil {
			content, err = zlib.NewReader(t)
		} else if err == nil {
			err = content.(zlib.Resetter).Reset(t, nil)
		}
		var n int64
		if err == nil {
			n, err = io.Copy(io.Discard, io.LimitReader(content, expanded))
		}
		if expanded -= n; expanded <= 0 || errors.Is(err, errTooLarge) {
			return errTooLarge
		} else if err != nil {
			return errNoPack
		}
	}
	if _, err := io.CopyN(io.Discard, t, idSize); err != nil {
		return err
	}
	return t.copy.Flush()
}
