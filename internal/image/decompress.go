package image

import (
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch/hutch/internal/hint"
)

// decompress goes by the content, since media types are often wrong.
func decompress(from io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(from, 256<<10)
	head, err := buffered.Peek(10)
	switch magic := string(head); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case strings.HasPrefix(magic, "\x1f\x8b"):
		return gzip.NewReader(buffered)
	case strings.HasPrefix(magic, "\x28\xb5\x2f\xfd"):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case strings.HasPrefix(magic, "BZh") && strings.HasSuffix(magic, "1AY&SY"):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case strings.HasPrefix(magic, "\xfd7zXZ"):
		return nil, hint.Wrap(errors.New("it is compressed with xz"), "pipe it in: xz -dc FILE | hutch image import - NAME")
	}
	return io.NopCloser(buffered), nil
}
