package gate

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/secret"
)

// pattern is one spelling of a secret, and what replaces it. Both have the
// same length, so that no framing around them changes.
type pattern struct{ actual, replacement []byte }

// patternsFor lists the spellings in which a host may echo a secret.
func patternsFor(s secret.Secret) []pattern {
	spellings := []func(string) string{
		func(text string) string { return text },
		strings.ToLower, url.QueryEscape, jsonEscape,
		func(text string) string { return strings.ReplaceAll(text, "/", `\/`) },
	}
	for _, form := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			spellings = append(spellings, func(text string) string { return base64Core(form, offset, text) })
		}
	}
	var patterns []pattern
	for _, spell := range spellings {
		actual, replacement := []byte(spell(s.Reveal())), []byte(spell(s.StandIn))
		if len(replacement) != len(actual) {
			replacement = bytes.Repeat([]byte("x"), len(actual))
		}
		if !slices.ContainsFunc(patterns, func(p pattern) bool { return bytes.Equal(p.actual, actual) }) {
			patterns = append(patterns, pattern{actual, replacement})
		}
	}
	return patterns
}

func jsonEscape(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return out.String()[1 : out.Len()-2]
}

// base64Core returns the characters that text alone decides, when offset bytes precede it.
func base64Core(form *base64.Encoding, offset int, text string) string {
	encoded := form.EncodeToString(append(make([]byte, offset), text...))
	return encoded[(offset*8+5)/6 : (offset+len(text))*8/6]
}

// scrubber takes secrets out of one stream, across the borders of its pieces.
// A nil scrubber changes nothing.
type scrubber struct {
	patterns []pattern
	// tail is the end of the stream so far, where it could be the start of a
	// secret. Its first sent bytes have gone out, and the rest are held.
	tail []byte
	sent int
}

// bytes scrubs, in place, something that is whole.
func (s *scrubber) bytes(data []byte) []byte {
	if s == nil {
		return data
	}
	for _, p := range s.patterns {
		for rest := data; ; {
			i := bytes.Index(rest, p.actual)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], p.replacement):]
		}
	}
	return data
}

// next takes the stream's next piece, and returns what may be sent now. After
// the last piece it holds nothing back.
func (s *scrubber) next(piece []byte, last bool) []byte {
	if len(s.tail) > 0 {
		piece = append(s.tail, piece...)
	}
	s.bytes(piece)
	keep, hold := 0, 0
	if !last {
		keep, hold = s.unfinished(piece)
	}
	end := max(len(piece)-hold, s.sent)
	ready := piece[s.sent:end]
	s.tail, s.sent = bytes.Clone(piece[len(piece)-keep:]), max(0, end-(len(piece)-keep))
	return ready
}

// unfinished returns how many bytes at the end of data could start a secret,
// and how many of those must wait. Holding back every final "s" would stall
// streams, so up to three bytes of a secret's start may pass.
func (s *scrubber) unfinished(data []byte) (keep, hold int) {
	for _, p := range s.patterns {
		for n := min(len(data), len(p.actual)-1); n > hold; n-- {
			if data[len(data)-n] != p.actual[0] || !bytes.HasSuffix(data, p.actual[:n]) {
				continue
			}
			if keep = max(keep, n); n > min(3, len(p.actual)/4) {
				hold = n
			}
			break
		}
	}
	return keep, hold
}

// copy passes a whole stream on as it arrives. If it breaks off, what is held stays held.
func (s *scrubber) copy(to io.Writer, from io.Reader) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		ready, last := buffer[:n], errors.Is(err, io.EOF)
		if s != nil {
			ready = s.next(ready, last)
		}
		if len(ready) > 0 {
			if _, err := to.Write(ready); err != nil {
				return err
			}
		}
		if last {
			return nil
		}
		if err != nil {
			return err
		}
	}
}
