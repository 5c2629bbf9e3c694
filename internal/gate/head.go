package gate

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxHead bounds the first line and headers of an HTTP message together.
const maxHead = 256 << 10

var errMalformed = errors.New("malformed HTTP")

// head is the start of an HTTP/1 message, kept in the order and spelling it
// came in. net/http would sort and recase it, which some servers notice.
type head struct {
	line   string
	fields []field
}

type field struct{ name, value string }

func readHead(r *bufio.Reader) (*head, error) {
	h, budget := &head{}, maxHead
	for h.line == "" {
		var err error
		if h.line, err = readLine(r, &budget); err != nil {
			return nil, err
		}
	}
	var err error
	h.fields, err = readFields(r, &budget)
	return h, err
}

// readFields refuses what two parsers could read differently: folded lines,
// space before the colon, a bare CR.
func readFields(r *bufio.Reader, budget *int) ([]field, error) {
	var fields []field
	for {
		line, err := readLine(r, budget)
		if err != nil || line == "" {
			return fields, err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("%w: a header has no proper name", errMalformed)
		}
		fields = append(fields, field{name, strings.Trim(value, " \t")})
	}
}

func readLine(r *bufio.Reader, budget *int) (string, error) {
	var line []byte
	for {
		part, err := r.ReadSlice('\n')
		if *budget -= len(part); *budget < 0 {
			return "", fmt.Errorf("%w: its headers are over %d KiB", errMalformed, maxHead>>10)
		}
		line = append(line, part...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return "", err
		}
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
		if bytes.ContainsAny(line, "\r\x00") {
			return "", fmt.Errorf("%w: a line holds a control character", errMalformed)
		}
		return string(line), nil
	}
}

// status is a reply's, or 0.
func (h *head) status() int {
	_, rest, _ := strings.Cut(h.line, " ")
	status, _ := strconv.Atoi(rest[:min(3, len(rest))])
	return status
}

func (h *head) values(name string) []string {
	var values []string
	for _, f := range h.fields {
		if strings.EqualFold(f.name, name) {
			values = append(values, f.value)
		}
	}
	return values
}

// list joins a header's values, in lower case.
func (h *head) list(name string) string { return strings.ToLower(strings.Join(h.values(name), ",")) }

func (h *head) remove(name string) {
	h.fields = slices.DeleteFunc(h.fields, func(f field) bool { return strings.EqualFold(f.name, name) })
}

// set keeps a header's place and spelling, if it has one.
func (h *head) set(name, value string) {
	i := slices.IndexFunc(h.fields, func(f field) bool { return strings.EqualFold(f.name, name) })
	if i < 0 {
		i = len(h.fields)
	} else {
		name = h.fields[i].name
	}
	h.remove(name)
	h.fields = slices.Insert(h.fields, i, field{name, value})
}

func (h *head) bytes() []byte { return appendFields([]byte(h.line+"\r\n"), h.fields) }

func appendFields(out []byte, fields []field) []byte {
	for _, f := range fields {
		out = append(out, f.name+": "+f.value+"\r\n"...)
	}
	return append(out, "\r\n"...)
}

// Body lengths that are not a number of bytes.
const (
	chunked  = -1
	unstated = -2
)

// bodyLength refuses any ambiguity, through which a second request could be
// smuggled past the gate inside the first.
func (h *head) bodyLength() (int64, error) {
	lengths, codings := slices.Compact(h.values("Content-Length")), h.values("Transfer-Encoding")
	switch {
	case len(lengths) == 0 && len(codings) == 0:
		return unstated, nil
	case len(lengths) == 0 && h.list("Transfer-Encoding") == "chunked":
		return chunked, nil
	case len(lengths) == 1 && len(codings) == 0:
		if length, err := strconv.ParseUint(lengths[0], 10, 63); err == nil {
			return int64(length), nil
		}
	}
	return 0, fmt.Errorf("%w: the length of its body is unclear", errMalformed)
}
