// Package hint attaches next steps to errors. Front ends print them once.
package hint

import (
	"errors"
	"slices"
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
