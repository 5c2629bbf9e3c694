package boot

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

var errTooLarge, errCorrupt = errors.New("it is too large"), errors.New("it is damaged")

// decompress returns data itself if it is in no form that is known here. A kernel's build puts the size after a stream, which is passed over.
func decompress(data []byte, limit int) (plain []byte, err error) {
	switch {
	case hasAt(data, 0, "\x1f\x8b"):
		plain, err = gunzip(data, limit)
	case hasAt(data, 0, "\x28\xb5\x2f\xfd"):
		plain, err = unzstd(data, limit)
	case hasAt(data, 0, "\xfd7zXZ\x00"):
		plain, err = unxz(data, limit)
	case hasAt(data, 0, "\x02\x21\x4c\x18"):
		plain, err = unlz4(data[4:], limit)
	default:
		return data, nil
	}
	if err != nil {
		return nil, fmt.Errorf("decompress it: %w", err)
	}
	return plain, nil
}

func readAtMost(from io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, int64(limit)+1))
	if len(data) > limit {
		return nil, errTooLarge
	}
	return data, err
}

func gunzip(data []byte, limit int) ([]byte, error) {
	stream, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	stream.Multistream(false)
	return readAtMost(stream, limit)
}

func unzstd(data []byte, limit int) ([]byte, error) {
	stream, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxKernel))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	plain, err := readAtMost(stream, limit)
	if len(plain) > 0 && number(data, uint64(len(data)-4), 4) == uint64(len(plain)) {
		return plain, nil // the error is that the size is no frame
	}
	return plain, err
}

// unlz4 reads the blocks of the legacy format, which is the one that Linux uses.
func unlz4(data []byte, limit int) (plain []byte, err error) {
	for len(data) > 4 && err == nil {
		block := span(data, 4, number(data, 0, 4))
		if block == nil {
			return nil, errCorrupt
		}
		data = data[4+len(block):]
		plain, err = appendLZ4(plain, block, limit)
	}
	return plain, err
}

// appendLZ4 takes turns of bytes that are given, and bytes that repeat earlier ones.
func appendLZ4(plain, block []byte, limit int) ([]byte, error) {
	length := func(short byte) (n uint64) {
		n = uint64(short)
		for more := short == 15; more && len(block) > 0; block = block[1:] {
			n, more = n+uint64(block[0]), block[0] == 255
		}
		return n
	}
	for len(block) > 0 {
		token := block[0]
		block = block[1:]
		size := length(token >> 4)
		given := span(block, 0, size)
		if given == nil {
			return nil, errCorrupt
		} else if len(plain)+len(given) > limit {
			return nil, errTooLarge
		}
		if plain, block = append(plain, given...), block[len(given):]; len(block) == 0 {
			break
		}
		back := int(number(block, 0, 2))
		if back == 0 || back > len(plain) {
			return nil, errCorrupt
		}
		block = block[2:]
		repeated := length(token&15) + 4
		if repeated > uint64(limit-len(plain)) {
			return nil, errTooLarge
		}
		for from, end := len(plain)-back, len(plain)+int(repeated); len(plain) < end; {
			plain = append(plain, plain[from:min(len(plain), from+end-len(plain))]...)
		}
	}
	return plain, nil
}
