package cli

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hutch/hutch/code"
	"github.com/hutch/hutch/internal/console"
	"github.com/hutch/hutch/internal/hint"
)

// textStream escapes a sandbox's control characters on their way to a terminal. A pipe gets the bytes as they are.
type textStream struct {
	to       io.Writer
	terminal bool
	// held is the start of a character.
	held []byte
}

func textOnly(file *os.File) *textStream {
	return &textStream{to: file, terminal: console.IsTerminal(file)}
}

func (s *textStream) Write(data []byte) (int, error) {
	if !s.terminal {
		return s.to.Write(data)
	}
	var out []byte
	rest := append(s.held, data...)
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		if r == '\n' || r == '\t' || r == '\r' || r != utf8.RuneError && unicode.IsGraphic(r) {
			out = append(out, rest[:size]...)
		} else {
			out = append(out, printable(string(rest[:size]))...)
		}
		rest = rest[size:]
	}
	s.held = bytes.Clone(rest)
	_, err := s.to.Write(out)
	return len(data), err
}

func (s *textStream) flush() {
	if len(s.held) > 0 {
		fmt.Fprint(s.to, printable(string(s.held)))
	}
	s.held = nil
}

// gallery prints displays, and saves those that are pictures.
type gallery struct {
	dir     string
	text    *textStream
	saved   int
	failure error
}

func (g *gallery) show(d code.Display) {
	picture, extension := d.PNG, "png"
	switch {
	case len(d.PNG) > 0:
	case len(d.JPEG) > 0:
		picture, extension = d.JPEG, "jpg"
	case d.SVG != "":
		picture, extension = []byte(d.SVG), "svg"
	case len(d.PDF) > 0:
		picture, extension = d.PDF, "pdf"
	default:
		fmt.Fprintln(g.text, cmp.Or(d.Markdown, d.Text))
		return
	}
	path, err := g.save(picture, extension)
	if err != nil {
		g.failure = hint.Wrap(fmt.Errorf("save a picture: %w", err), "name a folder that you can write with --pictures")
		return
	}
	if g.text.terminal {
		fmt.Fprint(g.text.to, inlinePicture(picture, extension))
	}
	say("saved " + path)
}

// save never replaces a file, or follows a link that the sandbox has put in its place.
func (g *gallery) save(picture []byte, extension string) (path string, err error) {
	if g.dir == "" {
		g.dir, err = os.MkdirTemp("", "hutch-pictures-")
	} else {
		err = os.MkdirAll(g.dir, 0o777)
	}
	for err == nil || os.IsExist(err) {
		g.saved++
		path = filepath.Join(g.dir, fmt.Sprintf("picture-%d.%s", g.saved, extension))
		var file *os.File
		if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			_, err = file.Write(picture)
			return path, cmp.Or(err, file.Close())
		}
	}
	return "", err
}

// inlinePicture returns what makes this terminal draw it, by kitty's protocol or iTerm2's, or "".
func inlinePicture(picture []byte, extension string) string {
	encoded := base64.StdEncoding.EncodeToString(picture)
	switch term, program := os.Getenv("TERM"), os.Getenv("TERM_PROGRAM"); {
	case extension == "png" && (term == "xterm-kitty" || term == "xterm-ghostty"):
		const chunk = 4096
		var out strings.Builder
		keys := "a=T,f=100,q=2,"
		for ; len(encoded) > chunk; encoded, keys = encoded[chunk:], "" {
			fmt.Fprintf(&out, "\x1b_G%sm=1;%s\x1b\\", keys, encoded[:chunk])
		}
		return fmt.Sprintf("%s\x1b_G%sm=0;%s\x1b\\\n", &out, keys, encoded)
	case (extension == "png" || extension == "jpg") && (program == "iTerm.app" || program == "WezTerm"):
		return fmt.Sprintf("\x1b]1337;File=inline=1;size=%d:%s\a\n", len(picture), encoded)
	}
	return ""
}
