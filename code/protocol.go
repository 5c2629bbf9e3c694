package code

import (
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"strings"
)

// request is one line on a kernel's stdin.
//
// The answer is in the kernel's own stdout and stderr, so that it is in order with what C code and children print.
// A mark is NUL, the nonce, a letter, NUL. It says what the bytes up to the next mark are. Nothing is escaped,
// so the keeper can mask secrets in all of it.
//
//	B E      the call begins, and ends, on each stream; what is outside belongs to no call
//	O        output again
//	D M      a display, or the main one, begins
//	t h m s l p j f o d    its text, HTML, Markdown, SVG, LaTeX, PNG, JPEG, PDF, JSON, data
//	c x      its chart, JavaScript
//	N V T    an error's name, value, traceback
//	S C      the status, the count
type request struct {
	Nonce      string            `json:"nonce"`
	Code       string            `json:"code"`
	TypeScript bool              `json:"typescript"`
	Env        map[string]string `json:"env"`
	Notebook   bool              `json:"notebook,omitempty"`
	// Probe asks Python only whether Code names a variable: the status is 0 if so.
	Probe bool `json:"probe,omitempty"`
}

func (r request) line(language string) ([]byte, error) {
	if language == Shell {
		return r.shellLine()
	}
	return json.Marshal(r)
}

// What the displays of one call may take.
const (
	maxDisplays     = 100
	maxDisplayBytes = 32 << 20
)

// splitter finds the marks in one stream, across the borders of its pieces.
type splitter struct {
	// prefix is NUL and the nonce.
	prefix, held []byte
	mark         func(kind byte)
	data         func([]byte)
}

func (s *splitter) feed(piece []byte) {
	if len(s.held) > 0 {
		piece, s.held = append(s.held, piece...), nil
	}
	for {
		at := bytes.Index(piece, s.prefix)
		if at < 0 {
			if at = bytes.LastIndexByte(piece, 0); at < 0 || !bytes.HasPrefix(s.prefix, piece[at:]) {
				at = len(piece)
			}
		}
		s.data(piece[:at])
		if piece = piece[at:]; len(piece) < len(s.prefix)+2 {
			s.held = bytes.Clone(piece)
			return
		}
		s.mark(piece[len(s.prefix)])
		piece = piece[len(s.prefix)+2:]
	}
}

// answer is what a kernel has said to one request.
type answer struct {
	stdout, stderr splitter
	// The states are the last mark on each stream, or 0 before the first.
	outState, errState byte
	// early is stderr from before the call began, which tells why a kernel did not start.
	early     ends
	ending    map[byte]*ends
	forms     map[byte][]byte // of the display that is being read
	main      bool
	whole     bool // a display's text is not shortened
	spent     int
	displays  []Display
	dropped   bool
	onDisplay func(Display)
}

func newAnswer(nonce string, stdout, stderr io.Writer, onDisplay func(Display)) *answer {
	a := &answer{ending: map[byte]*ends{}, onDisplay: onDisplay}
	prefix := []byte("\x00" + nonce)
	a.stdout = splitter{prefix: prefix, mark: a.mark, data: func(data []byte) { a.take(data, stdout) }}
	a.stderr = splitter{prefix: prefix, mark: func(kind byte) { a.errState = kind }, data: func(data []byte) {
		switch a.errState {
		case 0:
			a.early.add(data)
		case 'B':
			_, _ = stderr.Write(data)
		}
	}}
	return a
}

func (a *answer) begun() bool { return a.outState != 0 }

func (a *answer) complete() bool { return a.outState == 'E' && a.errState == 'E' }

func (a *answer) mark(kind byte) {
	if a.outState == 'E' {
		return
	}
	switch a.outState = kind; kind {
	case 'D', 'M':
		a.forms, a.main = map[byte][]byte{}, kind == 'M'
	case 'O':
		a.finishDisplay()
	case 'N', 'V', 'T', 'S', 'C':
		a.ending[kind] = new(ends)
	}
}

func (a *answer) take(data []byte, stdout io.Writer) {
	switch kind := a.outState; {
	case kind == 'B' || kind == 'O':
		_, _ = stdout.Write(data)
	case a.ending[kind] != nil:
		a.ending[kind].add(data)
	case a.forms == nil || kind < 'a':
	case a.spent+len(data) > maxDisplayBytes:
		// Half a picture is of no use. What was whole before it stays.
		a.spent, a.dropped = a.spent-len(a.forms[kind]), true
		delete(a.forms, kind)
		a.outState = 'D'
	default:
		a.forms[kind], a.spent = append(a.forms[kind], data...), a.spent+len(data)
	}
}

func (a *answer) finishDisplay() {
	forms := a.forms
	if a.forms = nil; len(forms) == 0 {
		return
	}
	if len(a.displays) >= maxDisplays {
		a.dropped = true
		return
	}
	text := func(kind byte) string { return strings.ToValidUTF8(string(forms[kind]), "\uFFFD") }
	document := func(kind byte) json.RawMessage {
		if data := []byte(text(kind)); json.Valid(data) {
			return data
		}
		return nil
	}
	display := Display{
		Main: a.main, Text: text('t'), HTML: text('h'), Markdown: text('m'), SVG: text('s'), LaTeX: text('l'),
		PNG: forms['p'], JPEG: forms['j'], PDF: forms['f'], JSON: document('o'), Data: document('d'), Chart: document('c'), JavaScript: text('x'),
	}
	if !a.whole {
		display.Text = shorten(display.Text)
	}
	if a.displays = append(a.displays, display); a.onDisplay != nil {
		a.onDisplay(display)
	}
}

func (a *answer) result() Result {
	field := func(kind byte) string {
		if a.ending[kind] == nil {
			return ""
		}
		return a.ending[kind].String()
	}
	result := Result{Displays: a.displays}
	result.Status, _ = strconv.Atoi(field('S'))
	result.Count, _ = strconv.Atoi(field('C'))
	if result.Status < 0 || result.Status > 255 {
		result.Status = 255
	}
	if a.ending['N'] != nil {
		result.Error = &Error{Name: field('N'), Value: field('V'), Traceback: field('T')}
	}
	if a.dropped {
		result.Notices = []string{"some results were left out: a call returns at most 100, of 32 MiB in all; write the rest to files"}
	}
	return result
}
