package gate

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/secret"
)

// body reads one HTTP/1 message's content, and stops at its end.
type body struct {
	from *bufio.Reader
	// length is as head.bodyLength gave it; left counts down the message, or the chunk.
	length, left int64
	chunkRead    bool
	ended        bool
	trailers     []field
}

func newBody(from *bufio.Reader, length int64) *body {
	return &body{from: from, length: length, left: max(length, 0)}
}

func (b *body) Read(into []byte) (int, error) {
	if b.length == unstated {
		return b.from.Read(into)
	}
	if b.left == 0 && b.length == chunked && !b.ended {
		if err := b.nextChunk(); err != nil {
			return 0, unexpected(err)
		}
	}
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.from.Read(into[:min(int64(len(into)), b.left)])
	if b.left -= int64(n); n > 0 {
		return n, nil
	}
	return 0, unexpected(err)
}

func (b *body) nextChunk() error {
	budget := maxHead
	if b.chunkRead {
		if rest, err := readLine(b.from, &budget); err != nil || rest != "" {
			return errors.Join(err, fmt.Errorf("%w: a chunk is longer than it said", errMalformed))
		}
	}
	line, err := readLine(b.from, &budget)
	if err != nil {
		return err
	}
	digits, _, _ := strings.Cut(line, ";")
	size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
	if err != nil {
		return fmt.Errorf("%w: a chunk has no size", errMalformed)
	}
	b.left, b.chunkRead, b.ended = int64(size), true, size == 0
	if b.ended {
		b.trailers, err = readFields(b.from, &budget)
	}
	return err
}

// unexpected keeps a message that was cut short from passing for a whole one.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// chunkWriter sends each write at once as one chunk.
type chunkWriter struct {
	to    io.Writer
	frame []byte
}

func (w *chunkWriter) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	w.frame = append(strconv.AppendInt(w.frame[:0], int64(len(data)), 16), "\r\n"...)
	w.frame = append(append(w.frame, data...), "\r\n"...)
	_, err := w.to.Write(w.frame)
	return len(data), err
}

// sendBody copies content, which is or decodes b, as it arrives. scrub may be nil.
func sendBody(to io.Writer, content io.Reader, b *body, asChunks bool, scrub *secret.Scrubber) error {
	if !asChunks {
		return scrub.Copy(to, content)
	}
	if err := scrub.Copy(&chunkWriter{to: to}, content); err != nil {
		return err
	}
	// A decoder may stop short of the message's end.
	if _, err := io.Copy(io.Discard, b); err != nil {
		return err
	}
	_, err := to.Write(scrub.Bytes(appendFields([]byte("0\r\n"), b.trailers)))
	return err
}

// decoder returns what undoes a Content-Encoding, in which an echoed secret
// would be invisible. It is nil if there is nothing to undo.
func (c *connection) decoder(encoding string) (func(io.Reader) (io.Reader, error), *answer) {
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "", "identity":
		return nil, nil
	case "gzip", "x-gzip":
		return func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }, nil
	case "deflate":
		return func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }, nil
	}
	withheld := c.refusal(KindRequest, "reply encoding", "its reply is compressed in a way that cannot be checked for secrets", "")
	withheld.status = statusBadGateway
	return nil, withheld
}
