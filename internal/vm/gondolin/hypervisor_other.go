//go:build !linux && !darwin

package gondolin

import (
	"errors"
	"fmt"
	"runtime"
)

func hypervisor() (accelerator string, err error) {
	return "", fmt.Errorf("a hypervisor on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
