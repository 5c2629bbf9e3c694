package pulse

import (
	"bytes"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// quietFor is how long a prompt must stand before it counts.
	quietFor = time.Second
	tailSize = 2048

	bell, escape = 0x07, 0x1b
)

type scanState int

const (
	inText scanState = iota
	afterEscape
	inControl // CSI
	inString  // OSC, DCS and their kin, which a bell may end
)

// Attention follows one terminal's output for signs that a person is wanted. It is not safe for concurrent use.
type Attention struct {
	state scanState
	// command is the start of the string that is being scanned.
	command []byte
	// tail is the last of the text since the last input, without escapes.
	tail       []byte
	rang       bool
	lastOutput time.Time
}

// Output takes what a program has written.
func (a *Attention) Output(data []byte, now time.Time) {
	before := len(a.tail)
	for _, c := range data {
		switch {
		case c == escape:
			a.endString()
			a.state = afterEscape
		case a.state == inText && c == bell:
			a.rang = true
		case a.state == inText:
			a.tail = append(a.tail, c)
		case a.state == inString && c == bell:
			a.endString()
			a.state = inText
		case a.state == inString:
			a.command = append(a.command, c)[:min(len(a.command)+1, 16)]
		case a.state == afterEscape && c == '[':
			a.state = inControl
		case a.state == afterEscape && strings.IndexByte("]P^_X", c) >= 0:
			a.state = inString
		case a.state == inControl && (c == 'C' || c == 'G'):
			a.state, a.tail = inText, append(a.tail, ' ') // full-screen programs move the cursor between words
		case c >= 0x40 || a.state == afterEscape && c >= 0x30:
			a.state = inText
		}
	}
	// Claude Code blinks and animates while its question stands.
	if isOrnament(a.tail[before:]) && hasQuestion(a.tail[:before]) {
		a.tail = a.tail[:before]
		return
	}
	if a.lastOutput = now; len(a.tail) >= 2*tailSize {
		a.tail = bytes.Clone(a.tail[len(a.tail)-tailSize-len(a.tail)%tailSize:])
	}
}

func isOrnament(text []byte) bool {
	return !bytes.ContainsFunc(text, func(r rune) bool {
		return r == utf8.RuneError || !unicode.IsSpace(r) && (r < utf8.RuneSelf || !unicode.IsSymbol(r))
	})
}

func hasQuestion(text []byte) bool {
	lower := strings.ToLower(string(text))
	return slices.ContainsFunc(questions, func(question string) bool { return strings.Contains(lower, question) })
}

// endString counts a desktop notification as a bell. 9;4 is a progress bar.
func (a *Attention) endString() {
	command := string(a.command)
	a.rang = a.rang || strings.HasPrefix(command, "9;") && !strings.HasPrefix(command, "9;4;") ||
		strings.HasPrefix(command, "777;notify") || strings.HasPrefix(command, "99;")
	a.command = a.command[:0]
}

// Input says that a person has typed.
func (a *Attention) Input() { a.rang, a.tail = false, a.tail[:0] }

// Seen says that a person has looked.
func (a *Attention) Seen() { a.rang = false }

// Rang reports whether the bell has rung since either.
func (a *Attention) Rang() bool { return a.rang }

// questions are what full-screen programs show, wherever they leave the cursor.
var questions = []string{"[y/n", "(y/n", "[yes/no", "(yes/no", "do you want to", "would you like to", "press enter", "allow execution"}

// Prompted reports whether the output has stopped at what looks like a question. A shell's own prompt is none.
func (a *Attention) Prompted(now time.Time) bool {
	if now.Sub(a.lastOutput) < quietFor {
		return false
	}
	text := string(a.tail)
	line := strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
	if line != "" && strings.IndexByte("$#%", line[len(line)-1]) >= 0 {
		return false
	}
	return line != "" && strings.IndexByte("?:])>", line[len(line)-1]) >= 0 || hasQuestion(a.tail)
}

// AtRest reports whether an escape sequence of hutch's own could go in now without cutting one of the program's, or a character.
func (a *Attention) AtRest() bool {
	last, size := utf8.DecodeLastRune(a.tail)
	return a.state == inText && (last != utf8.RuneError || size != 1)
}
