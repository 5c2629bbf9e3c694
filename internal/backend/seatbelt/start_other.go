//go:build !darwin

package seatbelt

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/hutch/hutch/internal/backend"
)

// Start fails: only macOS has Seatbelt.
func (Backend) Start(context.Context, backend.Plan) (backend.Wall, error) {
	return nil, fmt.Errorf("seatbelt on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
