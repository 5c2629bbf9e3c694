package vm

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"unicode"
)

const (
	tailLines     = 8
	tailLineBytes = 300
	panicMark     = "Kernel panic - not syncing"
	// Every boot says this, since the boards have no such bus. It would be taken for the cause.
	noBusMark = "PCI: Fatal: No config space access"
)

// Tail keeps the last lines that are written to it. The zero value is ready, and safe for concurrent use.
//
// It ends at a kernel's panic: the cause is in that line and those before it, and the trace would push them out.
type Tail struct {
	mu       sync.Mutex
	lines    []string
	partial  []byte
	panicked bool
}

// Write never fails.
func (t *Tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for piece := range bytes.Lines(data) {
		if t.panicked {
			break
		}
		t.partial = append(t.partial, piece[:min(len(piece), tailLineBytes-len(t.partial))]...)
		if piece[len(piece)-1] != '\n' {
			break
		}
		if line := printable(t.partial); line != "" && !strings.Contains(line, noBusMark) {
			t.lines = append(t.lines[max(0, len(t.lines)+1-tailLines):], line)
			t.panicked = strings.Contains(line, panicMark)
		}
		t.partial = t.partial[:0]
	}
	return len(data), nil
}

// String returns the lines, with nothing in them that a terminal would act on.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(strings.Join(append(slices.Clip(t.lines), printable(t.partial)), "\n"))
}

func printable(line []byte) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '\t':
			return ' '
		case !unicode.IsPrint(r):
			return -1
		}
		return r
	}, string(line)))
}
