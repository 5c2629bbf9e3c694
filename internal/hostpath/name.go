package hostpath

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Name is a path in a JSON document. One that is not UTF-8, which JSON would
// mangle, is stored as a quoted Go string.
type Name string

// MarshalText implements encoding.TextMarshaler.
func (p Name) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(p)) && !strings.HasPrefix(string(p), `"`) {
		return []byte(p), nil
	}
	return []byte(strconv.Quote(string(p))), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Name) UnmarshalText(data []byte) (err error) {
	text := string(data)
	if strings.HasPrefix(text, `"`) {
		text, err = strconv.Unquote(text)
	}
	*p = Name(text)
	return err
}

// Names converts, sorts and removes repeats.
func Names(texts []string) []Name {
	var paths []Name
	for _, text := range texts {
		paths = append(paths, Name(text))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Strings converts paths back.
func Strings(paths []Name) []string {
	var texts []string
	for _, path := range paths {
		texts = append(texts, string(path))
	}
	return texts
}
