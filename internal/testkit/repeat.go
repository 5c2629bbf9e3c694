package testkit

import "io"

// Repeat returns count copies of a piece, of which it holds only one. Its N is the bytes that are still unread.
func Repeat(piece []byte, count int64) *io.LimitedReader {
	return &io.LimitedReader{R: &ring{piece: piece}, N: count * int64(len(piece))}
}

type ring struct {
	piece []byte
	at    int
}

func (r *ring) Read(into []byte) (int, error) {
	n := copy(into, r.piece[r.at:])
	r.at = (r.at + n) % len(r.piece)
	return n, nil
}
