//go:build !linux && !darwin

package share

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
)

// Server cannot be made on this system.
type Server struct{}

func unsupported() error {
	return hint.Wrap(fmt.Errorf("share files with a virtual machine on %s: %w", runtime.GOOS, errors.ErrUnsupported), "`hutch doctor` lists the backends that work here")
}

// New refuses.
func New([]backend.Mount, link.Account, []byte) (*Server, error) { return nil, unsupported() }

func (*Server) Handle([]byte) []byte      { return nil }
func (*Server) Cover(backend.Mount) error { return unsupported() }
func (*Server) Save() ([]byte, error)     { return nil, unsupported() }
func (*Server) UnlinkedBytes() int64      { return 0 }
func (*Server) Close() error              { return nil }
