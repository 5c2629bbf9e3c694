package secret

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
)

// pattern is one spelling of a secret, and what replaces it. Both have the
// same length, so that no framing around them changes.
type pattern struct{ actual, replacement []byte }

// Patterns are what a Scrubber looks for. They are never changed in place.
type Patterns []pattern

// With adds the spellings in which a host may echo s, each to be replaced by the stand-in's.
func (all Patterns) With(s Secret) Patterns { return all.with(s.Reveal(), s.StandIn, "x") }

// Masking adds a value that is to be replaced by stars. Of one with several lines, which is a key or a file
// of settings, the parts that could be secret count by themselves too.
func (all Patterns) Masking(value string) Patterns {
	const longWord = 16
	all = slices.Clone(all.with(value, "", "*").with(strings.TrimSpace(value), "", "*"))
	for line := range strings.Lines(value) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"':=,`, r) })
		for i, word := range words {
			alone, afterName := word == strings.TrimRight(strings.TrimSpace(line), "="), i > 0 && NameSuggestsCredential(words[i-1])
			if strings.Contains(value, "\n") && len(word) >= MinLength && (alone || afterName || len(word) >= longWord && i > 0) && !all.has(word) {
				all = append(all, pattern{[]byte(word), bytes.Repeat([]byte("*"), len(word))})
			}
		}
	}
	return all.sorted()
}

func (all Patterns) has(actual string) bool {
	return slices.ContainsFunc(all, func(p pattern) bool { return string(p.actual) == actual })
}

// sorted puts the longest first, in case one secret contains another.
func (all Patterns) sorted() Patterns {
	slices.SortStableFunc(all, func(a, b pattern) int { return len(b.actual) - len(a.actual) })
	return all
}

// Text returns text without the secrets.
func (all Patterns) Text(text string) string {
	if len(all) == 0 {
		return text
	}
	return string(all.Scrubber().Bytes([]byte(text)))
}

// Scrubber is nil if there is nothing to look for.
func (all Patterns) Scrubber() *Scrubber {
	if len(all) == 0 {
		return nil
	}
	return &Scrubber{Patterns: all}
}

func (all Patterns) with(value, standIn, filler string) Patterns {
	if len(value) < MinLength || all.has(value) {
		return all
	}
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
	all = slices.Clone(all)
	for _, spell := range spellings {
		actual, replacement := spell(value), strings.Repeat(filler, len(spell(value)))
		if standIn != "" && len(spell(standIn)) == len(actual) {
			replacement = spell(standIn)
		}
		if !all.has(actual) {
			all = append(all, pattern{[]byte(actual), []byte(replacement)})
		}
	}
	return all.sorted()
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

// Scrubber takes secrets out of one stream, across the borders of its pieces.
// A nil Scrubber changes nothing.
type Scrubber struct {
	Patterns Patterns
	// tail is the end of the stream so far, where it could be the start of a
	// secret. Its first sent bytes have gone out, and the rest are held.
	tail  []byte
	sent  int
	sieve *sieve
}

// Bytes scrubs, in place, something that is whole.
func (s *Scrubber) Bytes(data []byte) []byte {
	if s == nil || len(data) >= minSieved && !s.mayHold(data) {
		return data
	}
	for _, p := range s.Patterns {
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

// Next takes the stream's next piece, and returns what may be sent now. After
// the last piece it holds nothing back.
func (s *Scrubber) Next(piece []byte, last bool) []byte {
	if len(s.tail) > 0 {
		piece = append(s.tail, piece...)
	}
	s.Bytes(piece)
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
func (s *Scrubber) unfinished(data []byte) (keep, hold int) {
	for _, p := range s.Patterns {
		for n := min(len(data), len(p.actual)-1); n > hold; n-- {
			skip := bytes.IndexByte(data[len(data)-n:], p.actual[0])
			if n -= skip; skip < 0 || n <= hold {
				break
			}
			if !bytes.HasSuffix(data, p.actual[:n]) {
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

// Copy passes a whole stream on as it arrives. If it breaks off, what is held stays held.
func (s *Scrubber) Copy(to io.Writer, from io.Reader) error {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		ready, last := buffer[:n], errors.Is(err, io.EOF)
		if s != nil {
			ready = s.Next(ready, last)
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
