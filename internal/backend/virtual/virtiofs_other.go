//go:build !linux

package virtual

import (
	"errors"
	"os"

	"github.com/hutch/hutch/internal/vm/share"
)

func serveVirtiofs(*share.Server) (*os.File, error) { return nil, errors.ErrUnsupported }
