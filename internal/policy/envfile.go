package policy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxEnvFile bounds the size of a file of variables.
const MaxEnvFile = 1 << 20

// ParseEnvFile reads a .env file into NAME=VALUE entries. Nothing is expanded.
// Errors give a line number but no text, which could be a secret.
func ParseEnvFile(data []byte) ([]string, error) {
	text, err := DecodeText(data)
	if err != nil {
		return nil, err
	}
	var entries []string
	for rest := text; rest != ""; {
		start := len(text) - len(rest)
		var entry string
		if entry, rest, err = nextEntry(rest); err != nil {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:start], "\n"), err)
		}
		if entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// DecodeText undoes what editors add: a byte order mark, UTF-16, CRLF or CR.
func DecodeText(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	}
	text := string(data)
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if strings.ContainsRune(text, 0) || !utf8.ValidString(text) {
		return "", errors.New("it is not UTF-8 text")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff")), nil
}

// nextEntry consumes one assignment, or one line that holds none.
func nextEntry(text string) (entry, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	if isBlankOrComment(line) {
		return "", rest, nil
	}
	left, right, found := strings.Cut(line, "=")
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if !found || len(words) != 1 || !ValidEnvName(words[0]) {
		return "", "", errors.New("expected NAME=VALUE")
	}
	value := strings.TrimLeft(right, " \t")
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		value, rest, err = unquote(text[len(line)-len(value):])
		return words[0] + "=" + value, rest, err
	}
	for _, comment := range []string{" #", "\t#"} {
		right, _, _ = strings.Cut(right, comment)
	}
	return words[0] + "=" + strings.TrimSpace(right), rest, nil
}

// unquote reads a quoted value, which may span lines, and the end of its last line.
func unquote(text string) (value, rest string, err error) {
	const escaped, meant = `nrt"\$`, "\n\r\t\"\\$"
	var out strings.Builder
	quote := text[0]
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == quote {
			after, rest, _ := strings.Cut(text[i+1:], "\n")
			if !isBlankOrComment(after) {
				return "", "", errors.New("text follows the closing quote")
			}
			return out.String(), rest, nil
		}
		if c == '\\' && quote == '"' && i+1 < len(text) {
			if k := strings.IndexByte(escaped, text[i+1]); k >= 0 {
				c, i = meant[k], i+1
			}
		}
		out.WriteByte(c)
	}
	return "", "", errors.New("a quote is never closed")
}

func isBlankOrComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}
