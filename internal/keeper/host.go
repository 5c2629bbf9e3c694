package keeper

import (
	"context"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/store"
)

// Host is what a keeper needs of its machine, beside this process's environment and folder.
type Host struct {
	Store    *store.Store
	Program  string
	Backends map[string]backend.Backend
	// Local names those that need no other program, the best first.
	Local []string
	// Prove, if set, is asked before each start of a backend that is Unproven.
	Prove func(ctx context.Context, host Host, name string, notify func(string)) error
	// Fixtures are made-up secrets, by name, that come before the vault's.
	Fixtures map[string]string
}

// NewHost returns one with the built-in backends.
func NewHost(state *store.Store, program string, prove func(context.Context, Host, string, func(string)) error) Host {
	h := Host{Store: state, Program: program, Backends: builtin.Backends(), Prove: prove}
	for _, local := range builtin.Local() {
		h.Local = append(h.Local, local.Name)
	}
	return h
}

// ConfigFile is where the user's config.toml is, or would be.
func (h Host) ConfigFile() string { return config.Path(HomeDir(), h.Store.Root()) }
