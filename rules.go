package hutch

import (
	"context"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/wire"
)

// AllowOptions say how long a rule holds.
type AllowOptions struct {
	// Always also gives it to every sandbox of the same project, from its next start.
	Always bool
}

// Allow adds a rule to a lasting sandbox or to a Run, at once. Whatever waits for it goes on.
func (c *Client) Allow(ctx context.Context, name, rule string, options AllowOptions) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/allow"), nil, wire.Rule{Rule: rule, Always: options.Always})
	}
	s, rule := c.sandbox(name), strings.TrimSpace(rule)
	rules := policy.Policy{Allow: []string{rule}}
	if !options.Always {
		return s.Amend(ctx, rules)
	}
	project, err := s.Project()
	if err != nil {
		return err
	}
	if err := s.Amend(ctx, rules); err != nil && !hint.Is(err, hint.Stopped) {
		return err
	}
	return keeper.AllowAlways(c.host, project, rule)
}

// Forget undoes the Always of a rule, for the project in dir. Sandboxes that are running keep it.
func (c *Client) Forget(ctx context.Context, dir, rule string) error {
	if c.server != nil {
		return remote.OnlyHere("forgetting a rule")
	}
	project, err := keeper.ProjectAt(c.host, dir)
	if err != nil {
		return err
	}
	return keeper.ForgetRule(c.host, project, strings.TrimSpace(rule))
}

// Deny adds a deny to a lasting sandbox or to a Run, at once, and cuts the connections that break it.
func (c *Client) Deny(ctx context.Context, name, rule string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/deny"), nil, wire.Rule{Rule: rule})
	}
	return c.sandbox(name).Amend(ctx, policy.Policy{Deny: []string{strings.TrimSpace(rule)}})
}

// Questions returns the rules that a sandbox's connections wait for, under --net ask.
func (c *Client) Questions(ctx context.Context, name string) ([]string, error) {
	if c.server != nil {
		return ask[[]string](ctx, c, of("GET", name, "/questions"), nil, nil)
	}
	return c.sandbox(name).Questions(ctx)
}

// Decline answers one of them with no. It is not asked again until the sandbox next starts, and Allow still works.
func (c *Client) Decline(ctx context.Context, name, question string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/decline"), nil, wire.Rule{Rule: question})
	}
	return c.sandbox(name).Decline(ctx, question)
}
