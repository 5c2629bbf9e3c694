package appcontainer

import "github.com/hutch/hutch/internal/backend"

// Backend makes a new AppContainer for each start. Off Windows it only says what it would enforce.
type Backend struct{}

// Enforces all but a kernel of its own.
func (Backend) Enforces() backend.Promises {
	return backend.Promises{Files: true, Network: true, Secrets: true, Limits: true}
}
