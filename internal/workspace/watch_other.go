//go:build !linux

package workspace

import (
	"errors"
	"fmt"
	"runtime"
)

var errNoWatch = fmt.Errorf("watch folders on %s: %w", runtime.GOOS, errors.ErrUnsupported)

// Watch exists only on Linux. Elsewhere the caller must poll its anchors.
type Watch struct{ Changes <-chan struct{} }

// NewWatch fails.
func NewWatch() (*Watch, error) { return nil, errNoWatch }

// Add fails.
func (*Watch) Add(*Anchor) error { return errNoWatch }

// Close does nothing.
func (*Watch) Close() {}

// HostSockets returns none. Here a wall refuses every socket that it was not given, or is a virtual machine.
func HostSockets() []string { return nil }
