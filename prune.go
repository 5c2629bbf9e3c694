package hutch

import (
	"context"
	"fmt"
	"slices"

	"github.com/hutch/hutch/internal/backend/virtual"
	"github.com/hutch/hutch/internal/lasting"
)

// Pruned lists paths on the host, containers and images.
type Pruned struct {
	Removed []string `json:"removed"`
	// Left would not go.
	Left []string `json:"left"`
}

// Prune removes what killed keepers have left, the events of runs that are over a week old, and the images that
// have neither a name nor a sandbox.
// It never removes a sandbox, or work that is not merged. What would not go is no error: see Left.
func (c *Client) Prune(ctx context.Context) (Pruned, error) {
	if c.server != nil {
		return ask[Pruned](ctx, c, "POST /prune", nil, nil)
	}
	return c.prune(ctx), nil
}

func (c *Client) prune(ctx context.Context) Pruned {
	cgroups, stuck := lasting.Sweep(c.host)
	ended, running := c.host.SweepContainers(ctx, true)
	for _, notice := range c.Recover(ctx) {
		c.notify(notice)
	}
	running = append(running, lasting.SweepDrafts(ctx, c.host)...)
	removed, left := c.host.Store.Prune()
	// Again, for the sandboxes that were half made.
	orphans, _ := c.host.SweepContainers(ctx, true)
	layers, err := c.pruneImages(ctx)
	if err != nil {
		left = append(left, fmt.Sprintf("unused images (%v)", err))
	}
	return Pruned{append([]string{}, slices.Concat(cgroups, ended, orphans, removed, layers)...), append([]string{}, slices.Concat(stuck, running, left)...)}
}

func (c *Client) pruneImages(ctx context.Context) ([]string, error) {
	catalog, err := c.catalog(ImageOptions{})
	pinned, pinErr := c.host.PinnedImages()
	if err != nil {
		return nil, err
	}
	if pinErr != nil {
		c.notify(fmt.Sprintf("no image is pruned, since a sandbox may need any: %v", pinErr))
		return nil, nil
	}
	removed, left, err := catalog.Prune(ctx, pinned)
	if err != nil {
		return removed, err
	}
	return append(removed, virtual.Prune(c.host.Store.MachinesDir(), left)...), nil
}
