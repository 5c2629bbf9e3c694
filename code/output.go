package code

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hutch/hutch"
)

const (
	// keptEnd is how many bytes a Result keeps of each end of a long text.
	keptEnd = 8 << 10
	// maxSaved bounds the OutputFile.
	maxSaved = 16 << 20
	cutNote  = "[... %d bytes left out ...]"
)

// ends keeps the head and the tail of a text.
type ends struct {
	head, tail []byte
	size       int64
}

func (e *ends) add(data []byte) {
	e.size += int64(len(data))
	n := min(len(data), keptEnd-len(e.head))
	e.head, data = append(e.head, data[:n]...), data[n:]
	e.tail = append(e.tail, data[max(0, len(data)-keptEnd):]...)
	e.tail = e.tail[:copy(e.tail, e.tail[max(0, len(e.tail)-keptEnd):])]
}

func (e *ends) cut() bool { return e.size > 2*keptEnd }

func (e *ends) String() string {
	if !e.cut() {
		return strings.ToValidUTF8(string(e.head)+string(e.tail), "\uFFFD")
	}
	// Cut between characters.
	head, tail := e.head, e.tail
	for range utf8.UTFMax - 1 {
		if r, _ := utf8.DecodeLastRune(head); r == utf8.RuneError {
			head = head[:len(head)-1]
		}
		if !utf8.RuneStart(tail[0]) {
			tail = tail[1:]
		}
	}
	return strings.ToValidUTF8(fmt.Sprintf("%s\n"+cutNote+"\n%s", head, e.size-int64(len(head)+len(tail)), tail), "\uFFFD")
}

func shorten(text string) string {
	var e ends
	e.add([]byte(text))
	return e.String()
}

// shortenAgain is for a text whose parts have been shortened. Its cut takes their notes, so it counts what those did.
func shortenAgain(text string) string {
	var e ends
	if e.add([]byte(text)); e.cut() {
		for line := range strings.Lines(text[keptEnd-utf8.UTFMax : len(text)-keptEnd+utf8.UTFMax]) {
			var count uint32
			if _, err := fmt.Sscanf(line, cutNote, &count); err == nil {
				e.size += max(0, int64(count)-int64(len("\n"+line)))
			}
		}
	}
	return e.String()
}

// output collects both streams of a call.
type output struct {
	stdout, stderr stream
	mu             sync.Mutex
	saved          []byte
}

type stream struct {
	ends
	of *output
	to io.Writer
}

func newOutput(call Call) *output {
	o := new(output)
	o.stdout, o.stderr = stream{of: o, to: call.Stdout}, stream{of: o, to: call.Stderr}
	return o
}

// Write never fails: a reader that has gone is no reason to lose the result.
func (s *stream) Write(data []byte) (int, error) {
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	s.add(data)
	s.of.saved = append(s.of.saved, data[:min(len(data), maxSaved-len(s.of.saved))]...)
	if s.to != nil && len(data) > 0 {
		if _, err := s.to.Write(data); err != nil {
			s.to = nil
		}
	}
	return len(data), nil
}

// saveScript keeps the newest eight files, so that a chatty agent cannot fill the disk with them.
const saveScript = `dir=${TMPDIR:-/tmp}/hutch-output-$(id -u)
mkdir -p "$dir" && cd "$dir" || exit
ls -t | tail -n +8 | while read -r old; do rm -f "./$old"; done
cat >"$1" && printf %s "$dir/$1"`

// keep puts the output in result, and in a file if it is long.
func (i *Interpreter) keep(ctx context.Context, call Call, o *output, result *Result) {
	result.Stdout, result.Stderr = o.stdout.String(), o.stderr.String()
	if !o.stdout.cut() && !o.stderr.cut() {
		return
	}
	path, saved := i.ask(ctx, hutch.Exec{
		Args: []string{"sh", "-c", saveScript, "sh", strings.ToLower(rand.Text()[:8]) + ".txt"}, User: call.User, Stdin: bytes.NewReader(o.saved),
	})
	if !saved {
		result.Notices = append(result.Notices, "the whole output could not be saved; the sandbox's disk may be full")
		return
	}
	if result.OutputFile = path; o.stdout.size+o.stderr.size > maxSaved {
		result.Notices = append(result.Notices, fmt.Sprintf("only the first %d MiB of the output are saved", maxSaved>>20))
	}
}

// ask runs a short command of our own, and returns what it printed.
func (i *Interpreter) ask(ctx context.Context, command hutch.Exec) (answer string, succeeded bool) {
	o := newOutput(Call{})
	command.Stdout, command.Timeout = &o.stdout, askTimeout
	result, err := i.client.Exec(ctx, i.sandbox, command)
	return o.stdout.String(), err == nil && result.Status == 0
}
