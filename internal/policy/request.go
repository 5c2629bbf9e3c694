package policy

import (
	"errors"
	"net/url"
	"slices"
	"strings"
)

// Request is an HTTP request as rules see it.
type Request struct {
	Method string
	// Path has no dot segments. It is what must be sent, so that the host sees what was judged.
	Path     string
	readings readings
	// ContentType is that of its body. HasBody and HasQuery say whether it has more than a path to carry.
	ContentType       string
	HasBody, HasQuery bool
}

// readings are a path's decoded segments as the two kinds of server take them.
// An allow must hold for both, and a deny needs only one.
type readings [2][]string

const (
	// strict is RFC 3986's reading.
	strict = iota
	// loose also splits at an encoded slash and a backslash, decodes again, and drops ;parameters.
	loose
)

// ParseRequest normalises a request's target, and drops its query.
func ParseRequest(method, target string) (Request, error) {
	path, _, hasQuery := strings.Cut(target, "?")
	r := Request{Method: method, Path: path, HasQuery: hasQuery}
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "#") {
		return r, errors.New("its target is not a plain path")
	}
	var err error
	if r.Path, r.readings, err = normalise(path); err != nil {
		return Request{Method: method, Path: path}, err
	}
	if slices.ContainsFunc(r.readings[loose], hasControl) || hasControl(path) {
		return r, errors.New("its path holds a control character")
	}
	return r, nil
}

// Segments returns the decoded path, split wherever any server might split it.
func (r Request) Segments() []string { return r.readings[loose] }

// onlyReads is false of a GET with a body, and of a POST that an API could take for an upload to a path like a query's.
func (r Request) onlyReads() bool {
	if r.Method != "POST" {
		return !r.HasBody
	}
	return !r.HasQuery && (!slices.Contains(r.Segments(), "git-upload-pack") || r.ContentType == "application/x-git-upload-pack-request")
}

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f })
}

func normalise(path string) (normal string, read readings, err error) {
	var kept []string
	rewrite, folder := strings.HasPrefix(path, "//"), false
	for raw := range strings.SplitSeq(path[1:], "/") {
		segment, err := url.PathUnescape(raw)
		if err != nil {
			return "", read, errors.New("its path has a % that encodes nothing")
		}
		if folder = segment == "" || segment == "." || segment == ".."; !folder {
			kept, read[strict] = append(kept, raw), append(read[strict], segment)
		} else if rewrite = rewrite || segment != ""; segment == ".." && len(kept) > 0 {
			kept, read[strict] = kept[:len(kept)-1], read[strict][:len(kept)-1]
		}
	}
	for _, segment := range read[strict] {
		for range 2 {
			if again, err := url.PathUnescape(segment); err == nil {
				segment = again
			}
		}
		for piece := range strings.FieldsFuncSeq(segment, func(r rune) bool { return r == '/' || r == '\\' }) {
			if piece, _, _ = strings.Cut(piece, ";"); piece == ".." {
				return "", read, errors.New("its path hides a .. that only some servers would follow")
			} else if piece != "" && piece != "." {
				read[loose] = append(read[loose], piece)
			}
		}
	}
	if !rewrite {
		return path, read, nil
	}
	if folder {
		kept = append(kept, "")
	}
	return "/" + strings.Join(kept, "/"), read, nil
}
