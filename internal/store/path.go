package store

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Path is an absolute path in a document. One that is not UTF-8, which JSON
// would mangle, is stored as a quoted Go string.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	if utf8.ValidString(string(p)) {
		return []byte(p), nil
	}
	return []byte(strconv.Quote(string(p))), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(data []byte) (err error) {
	text := string(data)
	if strings.HasPrefix(text, `"`) {
		text, err = strconv.Unquote(text)
	}
	*p = Path(text)
	return err
}

// Paths converts, sorts and removes repeats.
func Paths(texts []string) []Path {
	var paths []Path
	for _, text := range texts {
		paths = append(paths, Path(text))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Strings converts paths back.
func Strings(paths []Path) []string {
	var texts []string
	for _, path := range paths {
		texts = append(texts, string(path))
	}
	return texts
}
