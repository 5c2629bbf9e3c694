package hutch

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
)

// Check is one finding about this machine.
type Check struct {
	Name string `json:"name"`
	// Status is "ok", "warning" or "failed".
	Status string `json:"status"`
	Detail string `json:"detail"`
	// Hints say how to put it right.
	Hints []string `json:"hints,omitempty"`
}

// Doctor checks this machine by starting real sandboxes on it.
func (c *Client) Doctor(ctx context.Context) []Check {
	empty := Policy{Workspace: "private", Net: "off", Timeout: 20 * time.Second}
	checks := []Check{{Name: "state", Status: "ok", Detail: c.host.Store.Dir}}

	result, err := c.Run(ctx, empty, Command{Args: []string{"/bin/sh", "-c", ":"}})
	if err == nil && result.Status != 0 {
		err = fmt.Errorf("/bin/sh ended with status %d inside", result.Status)
	}
	if err != nil {
		failed := Check{Name: "native", Status: "failed", Detail: err.Error()}
		if diagnoser, ok := c.host.Backends["native"].(backend.Diagnoser); ok {
			failed.Hints = diagnoser.Obstacles()
		}
		return append(checks, failed)
	}
	checks = append(checks, Check{Name: "native", Status: "ok", Detail: "a sandbox starts and runs a command"})

	nested := Check{Name: "nesting", Status: "ok", Detail: "agents can start their own sandboxes and browsers inside"}
	result, _ = c.Run(ctx, empty, Command{Args: strings.Fields("unshare --map-root-user --mount --pid --fork --mount-proc true")})
	if result.Status == StatusNotFound {
		nested.Status, nested.Detail, nested.Hints = "warning", "not checked", []string{"install util-linux, for unshare"}
	} else if result.Status != 0 {
		nested.Status, nested.Detail = "warning", "a sandbox cannot start inside one"
		nested.Hints = []string{"turn off the agent's own sandbox, and give browsers --no-sandbox"}
	}
	checks = append(checks, nested)

	registries := Check{Name: "registries", Status: "ok"}
	if explained, err := c.Explain(ctx, Policy{Workspace: "private", NoPresets: true, Allow: []string{"@registries"}}); err != nil {
		registries.Status, registries.Detail, registries.Hints = "failed", err.Error(), Hints(err)
	} else {
		registries.Detail = strings.Join(convert(explained.Reachable, func(g Grant) string { return g.What }), ", ")
	}
	return append(checks, registries)
}
