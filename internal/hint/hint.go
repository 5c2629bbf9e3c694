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

// The reasons. Package hutch documents them.
const (
	AlreadyCheckedOut = "already-checked-out"
	BranchExists      = "branch-exists"
	Conflict          = "conflict"
	Flagged           = "flagged"
	NotFound          = "not-found"
	PathExists        = "path-exists"
	Running           = "running"
	TooLarge          = "too-large"
)

// Because gives err a reason, and a next step.
func Because(reason string, err error, next string, paths ...string) error {
	return Wrap(&Reasoned{err, reason, paths}, next)
}

// List names the first few of items.
func List(items []string) string {
	const most = 8
	if len(items) > most {
		return strings.Join(items[:most], ", ") + " and " + strconv.Itoa(len(items)-most) + " more"
	}
	return strings.Join(items, ", ")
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
