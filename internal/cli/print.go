package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/console"
)

// printable escapes whatever could move the cursor or pass for another line.
// All text from a sandbox, or from a file name, goes through it.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			quoted := strconv.QuoteToASCII(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

func printableWithTabs(text string) string {
	columns := strings.Split(text, "\t")
	for i := range columns {
		columns[i] = printable(columns[i])
	}
	return strings.Join(columns, "\t")
}

// The colours that hutch uses, as terminals number them.
const (
	bold   = "1"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

func paint(to *os.File, colour, text string) string {
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !console.IsTerminal(to) {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// say prints one line of hutch's own words.
func say(text string) {
	line := paint(os.Stderr, bold, "hutch:") + " " + printable(text)
	if console.IsRaw(os.Stderr) {
		line = "\r\n" + line + "\r" // the command has the terminal, and may be in mid-line
	}
	fmt.Fprintln(os.Stderr, line)
}

func sayHint(text string) {
	fmt.Fprintln(os.Stderr, paint(os.Stderr, yellow, "hint:"), printable(text))
}

func printError(err error) {
	if reason, _ := hutch.Reason(err); reason != "" && !strings.HasPrefix(err.Error(), reason) {
		say(reason + ": " + err.Error())
	} else {
		say(err.Error())
	}
	for _, next := range hutch.Hints(err) {
		sayHint(next)
	}
}

func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

func sayAll(lines []string) {
	for _, line := range lines {
		say(line)
	}
}

// printErrorJSON gives a script the same error on stdout.
func printErrorJSON(err error) {
	reason, paths := hutch.Reason(err)
	_ = json.NewEncoder(os.Stdout).Encode(struct {
		Error  string   `json:"error"`
		Reason string   `json:"reason,omitempty"`
		Paths  []string `json:"paths,omitempty"`
		Hints  []string `json:"hints,omitempty"`
	}{err.Error(), reason, paths, hutch.Hints(err)})
}
