package pulse

import (
	"testing"
	"time"
)

func TestAttentionAtEverySplit(t *testing.T) {
	for output, want := range map[string]string{
		"Password: ":                                     "prompted",
		"\x1b[1mContinue?\x1b[0m \x1b[?25h":              "prompted",
		"Do\x1b[1Cyou\x1b[1Cwant to edit?\r\n1. Yes\r\n": "prompted",
		"Remove it? [y/N] y\r\nremoved\r\nada@box:~$ ":   "",
		"Compiling:\r\n":                                 "",
		"done\a":                                         "rang",
		"\x1b]9;finished\x1b\\":                          "rang",
		"\x1b]0;title?\a\x1b]9;4;1;50\a":                 "",
	} {
		for split := range len(output) {
			var a Attention
			start := time.Now()
			a.Output([]byte(output[:split]), start)
			a.Output([]byte(output[split:]), start)
			got := map[bool]string{true: "rang"}[a.Rang()] + map[bool]string{true: "prompted"}[a.Prompted(start.Add(quietFor))]
			if got != want || a.Prompted(start) || !a.AtRest() {
				t.Fatalf("%q split at %d: got %q, want %q", output, split, got, want)
			}
			if a.Input(); a.Rang() || a.Prompted(start.Add(quietFor)) {
				t.Fatalf("%q still needs a person who has typed", output)
			}
		}
	}
}

func TestNotAtRestWithinASequenceOrACharacter(t *testing.T) {
	for _, output := range []string{"\x1b", "\x1b[3", "\x1b]0;title", "caf\xc3"} {
		var a Attention
		if a.Output([]byte(output), time.Now()); a.AtRest() {
			t.Errorf("at rest after %q", output)
		}
	}
}

func TestHistoryKeepsTheNewest(t *testing.T) {
	var h History
	for i := range int64(2 * Points) {
		h.Add(Point{RSS: i})
	}
	if all := h.Last(2 * Points); len(all) != Points || all[0].RSS != Points || h.Last(1)[0].RSS != 2*Points-1 {
		t.Errorf("got %d points, from %d", len(all), all[0].RSS)
	}
}

func TestAQuestionStandsWhileOnlyOrnamentsMove(t *testing.T) {
	const blink, question = "\x1b[H\r\x1b[8B\x1b[2m●\x1b[22m", "Do you want to proceed?\r\n 1. Yes\r\n"
	for _, c := range []struct {
		first, then string
		want        bool
	}{{question, blink, true}, {question, "\rworking", false}, {question, "\r\n$ ", false}, {"Name:", blink, false}} {
		var a Attention
		now := time.Now()
		a.Output([]byte(c.first), now)
		for range 5000 {
			now = now.Add(600 * time.Millisecond)
			a.Output([]byte(c.then), now)
		}
		if a.Prompted(now) != c.want {
			t.Errorf("%q, and then %q: want %v", c.first, c.then, c.want)
		}
	}
}

func TestOnlyTheLastPointsAreKept(t *testing.T) {
	var h History
	for i := range int64(10 * 512) {
		h.Add(Point{Output: i})
	}
	if len(h) != 512 || h[0].Output != 9*512 || h[511].Output != 10*512-1 {
		t.Errorf("%d points, from %d", len(h), h[0].Output)
	}
}
