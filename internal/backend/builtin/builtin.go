// Package builtin lists the backends that hutch comes with.
package builtin

import (
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/host"
	"github.com/hutch/hutch/internal/backend/native"
)

// Backends returns them by name.
func Backends() map[string]backend.Backend {
	return map[string]backend.Backend{"native": native.Backend{}, "host": host.Backend{}, "image": container.Backend{}, "container": container.Visitor{}}
}
