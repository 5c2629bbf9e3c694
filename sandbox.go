package hutch

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/vault"
	"github.com/hutch/hutch/internal/wire"
)

func (c *Client) sandbox(name string) lasting.Sandbox {
	s := lasting.Sandbox{Host: c.host, Name: name, Notify: c.notify}
	if c.server != nil {
		s.Tunnel = c.server.Tunnel
	}
	return s
}

// CreateOptions say how to create a sandbox.
type CreateOptions struct {
	// IfMissing makes it no error if the name exists. That sandbox is then left as it is.
	IfMissing bool
	// Seed is a scope of the vault, such as "shared:team", whose secrets are copied into the sandbox's own.
	Seed string
}

// Create makes a lasting sandbox and starts it. The name may be any printable text of up to 200 bytes.
// With neither Dir nor Workspace in the policy, its workspace is private. Its secrets come from the vault alone.
//
// It outlives this process. It sleeps when idle, stops after a long sleep, and starts again when it is used.
func (c *Client) Create(ctx context.Context, name string, p Policy, options CreateOptions) error {
	if c.server != nil {
		return c.createThere(ctx, p, wire.Create{Name: name, IfMissing: options.IfMissing, Seed: options.Seed})
	}
	var seed *vault.Scope
	if options.Seed != "" {
		secrets, err := c.Secrets(ctx, options.Seed)
		if err == nil && len(secrets) == 0 {
			err = hint.Because(hint.NotFound, fmt.Errorf("the scope %.200q has no secrets", options.Seed), "`hutch secret ls` lists them, with their scopes")
		}
		scope, scopeErr := c.scope(options.Seed)
		if seed = &scope; cmp.Or(err, scopeErr) != nil {
			return cmp.Or(err, scopeErr)
		}
	}
	return c.sandbox(name).Create(ctx, policy.Policy(p), options.IfMissing, seed)
}

// Sleep freezes a sandbox with its processes and memory. One that is stopped stays so.
func (c *Client) Sleep(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/sleep"), nil, nil)
	}
	return c.sandbox(name).Sleep(ctx)
}

// Wake thaws a sandbox, or starts it. Whatever uses one does this by itself.
func (c *Client) Wake(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/wake"), nil, nil)
	}
	return c.sandbox(name).Do(ctx, control.Request{Op: control.OpWake}, nil)
}

// Stop ends a sandbox's processes and frees its memory. Its files are kept. It also ends a Run.
func (c *Client) Stop(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/stop"), nil, nil)
	}
	return c.sandbox(name).Stop(ctx)
}

// RemoveOptions say how to remove a sandbox.
type RemoveOptions struct {
	// Force discards work that is not merged, and removes a sandbox whose record is damaged.
	Force bool
}

// Remove stops a sandbox, and deletes its files, logs and secrets.
func (c *Client) Remove(ctx context.Context, name string, options RemoveOptions) error {
	if c.server != nil {
		return c.tell(ctx, of("DELETE", name, ""), query("force", options.Force), nil)
	}
	return c.sandbox(name).Remove(ctx, options.Force)
}

// Fork makes a stopped duplicate of a sandbox, with its files, its copy, its secrets and the commands that restart.
// The original is frozen meanwhile. The duplicate's published ports are any that are free.
func (c *Client) Fork(ctx context.Context, name, newName string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/fork"), nil, wire.Named{Name: newName})
	}
	return c.sandbox(name).Fork(ctx, newName)
}

// SetOptions say how to change a sandbox.
type SetOptions struct {
	// Reset names flags, like "allow" or "memory", that first go back to their defaults.
	Reset []string
	// Approve is asked if a copy that must be merged has flagged changes. Nil refuses.
	Approve func([]Flag) bool
}

// Set applies the fields of change that are not zero; lists add up. Limits, times, ports, variables, rules and
// secrets change live, and the rest with a new start. Going from a copy to a live workspace merges the copy.
func (c *Client) Set(ctx context.Context, name string, change Policy, options SetOptions) error {
	if c.server != nil {
		return c.setThere(ctx, name, change, options)
	}
	return c.sandbox(name).Set(ctx, policy.Policy(change), options.Reset, approver(options.Approve))
}

// Boost raises a sandbox's limits to the ceiling in config.toml, until it next stops.
func (c *Client) Boost(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/boost"), nil, nil)
	}
	return c.sandbox(name).Do(ctx, control.Request{Op: control.OpBoost}, nil)
}
