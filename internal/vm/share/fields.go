//go:build linux || darwin

package share

import (
	"bytes"
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

const maxName, maxLinkText = 255, 4095

// reader takes little-endian fields from untrusted bytes. Past the end it gives zeros, and sets short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) u32() uint32 {
	if field := r.take(4); field != nil {
		return binary.LittleEndian.Uint32(field)
	}
	return 0
}

func (r *reader) u64() uint64 { return uint64(r.u32()) | uint64(r.u32())<<32 }

// text reads up to a NUL.
func (r *reader) text() string {
	text, rest, ended := bytes.Cut(r.rest, []byte{0})
	r.rest, r.short = rest, r.short || !ended
	return string(text)
}

// err is for after the last field.
func (r *reader) err() error {
	if r.short {
		return unix.EINVAL
	}
	return nil
}

// name reads the name of an entry. It also fails if an earlier field was missing.
func (r *reader) name() (string, error) {
	name := r.text()
	if r.short {
		return "", unix.EINVAL
	}
	return name, checkName(name)
}

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return unix.EINVAL
	} else if len(name) > maxName {
		return unix.ENAMETOOLONG
	}
	return nil
}

// writer appends little-endian fields.
type writer []byte

func (w *writer) u32(values ...uint32) {
	for _, value := range values {
		*w = binary.LittleEndian.AppendUint32(*w, value)
	}
}

func (w *writer) u64(values ...uint64) {
	for _, value := range values {
		*w = binary.LittleEndian.AppendUint64(*w, value)
	}
}

func (w *writer) zeros(n int)      { *w = append(*w, make([]byte, n)...) }
func (w *writer) text(text string) { *w = append(append(*w, text...), 0) }
