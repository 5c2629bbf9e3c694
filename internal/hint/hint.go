// Package hint attaches next steps to errors. Front ends print them once.
package hint

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type hinted struct {
	error
	hints []string
}

func (h *hinted) Unwrap() error { return h.error }

// Wrap returns err with next steps for the user, or nil if err is nil.
func Wrap(err error, hints ...string) error {
	if err == nil {
		return nil
	}
	return &hinted{err, hints}
}

// Of returns the next steps attached to err, the most specific first.
func Of(err error) []string {
	var hints []string
	for h := (*hinted)(nil); errors.As(err, &h); err = h.error {
		hints = slices.Concat(h.hints, hints)
	}
	return hints
}

// Reasoned is an error that programs can tell apart.
type Reasoned struct {
	error
	// Reason is one of the constants below, which never change. Paths are the files or refs concerned.
	Reason string
	Paths  []string
}

func (r *Reasoned) Unwrap() error { return r.error }

// Is keeps errors.ErrUnsupported true of an error that has come from another process.
func (r *Reasoned) Is(target error) bool {
	return r.Reason == Unsupported && target == errors.ErrUnsupported
}

// The reasons. Package hutch documents them.
const (
	AlreadyCheckedOut = "already-checked-out"
	NoFile            = "no-file"
	Denied            = "denied"
	WrongType         = "wrong-type"
	BranchExists      = "branch-exists"
	Busy              = "busy"
	Conflict          = "conflict"
	Exists            = "exists"
	Flagged           = "flagged"
	NotFound          = "not-found"
	PathExists        = "path-exists"
	Running           = "running"
	Stopped           = "stopped"
	Unavailable       = "unavailable"
	Unmerged          = "unmerged"
	Untrusted         = "untrusted"
	TooLarge          = "too-large"
	Unsupported       = "unsupported"
)

// Because gives err a reason, and a next step.
func Because(reason string, err error, next string, paths ...string) error {
	return Wrap(WithReason(reason, err, paths...), next)
}

// WithReason gives err only a reason.
func WithReason(reason string, err error, paths ...string) error {
	return &Reasoned{err, reason, paths}
}

// Is reports whether err has this reason.
func Is(err error, reason string) bool {
	reasoned, has := errors.AsType[*Reasoned](err)
	return has && reasoned.Reason == reason
}

// List names the first few of items.
func List(items []string) string {
	const most = 8
	if len(items) > most {
		return strings.Join(items[:most], ", ") + " and " + strconv.Itoa(len(items)-most) + " more"
	}
	return strings.Join(items, ", ")
}

// Count gives a number with its noun, as in "2 files".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// ShellWord quotes text, if it needs it, for a command that the user may paste.
func ShellWord(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@", r)
	}) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Nearest returns the one of names that a mistyped text most likely meant, or "".
func Nearest(text string, names []string) (nearest string) {
	least := 1 + max(1, len(text)/3)
	for _, name := range names {
		if d := distance(strings.ToLower(text), strings.ToLower(name)); d < least {
			nearest, least = name, d
		}
	}
	return nearest
}

// distance counts the bytes to add, drop, change or swap.
func distance(a, b string) int {
	var older []int
	last := make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row := []int{i + 1}
		for j := range len(b) {
			cost := min(last[j+1], row[j], last[j]) + 1
			if a[i] == b[j] {
				cost = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				cost = min(cost, older[j-1]+1)
			}
			row = append(row, cost)
		}
		older, last = last, row
	}
	return last[len(b)]
}
