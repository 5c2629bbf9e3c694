// Package envd serves what E2B's clients send to one sandbox: commands, terminals, files and watches.
package envd

import (
	"context"
	"errors"

	"github.com/hutch/hutch/internal/server/hub"
)

// Box is a sandbox that E2B's clients may use.
type Box struct {
	// Name is hutch's name for it, and Token what a client must send as X-Access-Token.
	Name, Token string
	// Env holds NAME=VALUE, and is laid under each command's.
	Env         []string
	DefaultUser string
	// OneAccount means that its wall has only one, which "user" and DefaultUser then name.
	OneAccount bool
}

// ErrGone means that a sandbox has been killed or paused.
var ErrGone = errors.New("the sandbox was not found")

// Boxes finds them by the id that clients know.
type Boxes interface {
	// Find is cheap, and wakes nothing. It is asked before the caller is known.
	Find(id string) (Box, bool)
	// Use is asked for each request that is authenticated. It may return ErrGone.
	Use(ctx context.Context, id string) (Box, error)
	// All lists them, since a signed URL names none.
	All() []Box
}

// Mount adds the routes.
func Mount(*hub.Hub, Boxes) {}
