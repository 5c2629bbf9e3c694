// Package builtin lists the backends that hutch comes with.
package builtin

import (
	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/host"
)

// Backends returns those of this system, by name.
func Backends() map[string]backend.Backend {
	all := map[string]backend.Backend{"host": host.Backend{}, "image": container.Backend{}, "container": container.Visitor{}}
	for _, local := range Local() {
		all[local.Name] = local.Backend
	}
	return all
}

// Named is a Backend with its name.
type Named struct {
	Name string
	backend.Backend
}
