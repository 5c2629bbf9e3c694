//go:build !linux

package disk

import (
	"errors"
	"fmt"
)

var errNoImages = fmt.Errorf("a sandbox's own file system needs Linux: %w", errors.ErrUnsupported)

// MakeImage fails: only Linux mounts one.
func MakeImage(string, int64) error { return errNoImages }

// MountImage fails: only Linux mounts one.
func MountImage(_, _ string, _ int64) error { return errNoImages }

// Sync has nothing to do, since no folder is in an image.
func Sync(string) error { return nil }
