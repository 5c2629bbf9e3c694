package vm

import (
	"strings"
	"testing"
)

func TestTail(t *testing.T) {
	for written, want := range map[string]string{
		"one\r\n\ntw|o\nthree":                        "one\ntwo\nthree",
		"1\n2\n3\n4\n5\n6\n7\n8\n9\n":                 "2\n3\n4\n5\n6\n7\n8\n9",
		"\x1b[2Ja\tb\a\u202e\n":                       "[2Ja b",
		strings.Repeat("x|", 1000) + "\nnext":         strings.Repeat("x", tailLineBytes) + "\nnext",
		"cause\n" + panicMark + ": why\ntrace\n|more": "cause\n" + panicMark + ": why",
		"[0.9] " + noBusMark + " function\ncause":     "cause",
	} {
		var tail Tail
		for piece := range strings.SplitSeq(written, "|") {
			_, _ = tail.Write([]byte(piece))
		}
		if got := tail.String(); got != want {
			t.Errorf("%.40q: got %q, want %q", written, got, want)
		}
	}
}
