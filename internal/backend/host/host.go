// Package host is the backend with no wall, for machines that are already
// disposable. It is never chosen automatically.
package host

import (
	"context"
	"fmt"
	"syscall"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/child"
)

// Entry is the hidden command that runs this backend's guest.
const Entry = "__host-guest"

// Backend runs the guest as an ordinary child process.
type Backend struct{}

// Enforces nothing.
func (Backend) Enforces() backend.Promises { return backend.Promises{} }

// Caveats says so.
func (Backend) Caveats(backend.Plan) []string {
	return []string{"there is no wall: the command has all of your files and your network, and no secrets are injected"}
}

// Start starts the guest.
func (Backend) Start(_ context.Context, plan backend.Plan) (backend.Wall, error) {
	guest, err := child.Start(plan.Program, Entry, &syscall.SysProcAttr{})
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", plan.Program, err)
	}
	return guest, nil
}
