package hutch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/procs"
	"github.com/hutch/hutch/internal/vault"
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
	if _, err := config.Load(c.host.ConfigFile()); err != nil {
		return []Check{{Name: "config", Status: "failed", Detail: err.Error(), Hints: Hints(err)}}
	}
	empty := Policy{Backend: "native", Workspace: "private", Net: "off", Timeout: 20 * time.Second}
	checks := []Check{{Name: "state", Status: "ok", Detail: c.host.Store.Dir}}

	residue := c.Prune(ctx) // first, since a start sweeps too
	result, err := c.Run(ctx, empty, Command{Args: []string{"/bin/sh", "-c", ":"}})
	if err == nil && result.Status != 0 {
		err = fmt.Errorf("/bin/sh ended with status %d inside", result.Status)
	}
	if err != nil {
		failed := Check{Name: "native", Status: "failed", Detail: err.Error()}
		if diagnoser, ok := c.host.Backends["native"].(backend.Diagnoser); ok {
			failed.Hints = diagnoser.Obstacles()
		}
		return append(checks, failed, c.checkEngine(ctx))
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
	checks = append(checks, nested, c.checkLimits(ctx), c.checkMemory(), c.checkResidue(residue), c.checkVault(), c.checkEngine(ctx))

	registries := Check{Name: "registries", Status: "ok"}
	if explained, err := c.Explain(ctx, Policy{Backend: "native", Workspace: "private", NoPresets: true, Allow: []string{"@registries"}}); err != nil {
		registries.Status, registries.Detail, registries.Hints = "failed", err.Error(), Hints(err)
	} else {
		registries.Detail = strings.Join(convert(explained.Reachable, func(g Grant) string { return g.What }), ", ")
	}
	return append(checks, registries)
}

func (c *Client) checkLimits(ctx context.Context) Check {
	check := Check{Name: "limits", Status: "ok", Detail: "cgroups enforce CPU, memory and pids"}
	if _, err := c.Run(ctx, Policy{Backend: "native", Workspace: "private", Net: "off", CPUs: "1"}, Command{Args: []string{"/bin/sh", "-c", ":"}}); err != nil {
		check.Status, check.Detail = "warning", "CPU has no limit, and without a cgroup a watcher enforces memory"
		check.Hints = []string{"for hard limits, run hutch in a systemd user session with cgroups v2, or as root"}
	}
	return check
}

// checkEngine fails only if the user's settings need one.
func (c *Client) checkEngine(ctx context.Context) Check {
	catalog, err := c.catalog(ImageOptions{})
	var e *engine.Engine
	if err == nil {
		e, err = catalog.Engine(ctx)
	}
	settings, _ := config.Load(c.host.ConfigFile())
	switch needed := keeper.UsesEngine(settings.Layer.Policy.Backend) || os.Getenv(engine.Chosen) != ""; {
	case err != nil && needed:
		return Check{Name: "engine", Status: "failed", Detail: err.Error(), Hints: Hints(err)}
	case errors.Is(err, engine.ErrNone):
		return Check{Name: "engine", Status: "ok", Detail: "none is installed; only image:, container: and `hutch image build` need one"}
	case err != nil:
		return Check{Name: "engine", Status: "warning", Detail: err.Error(), Hints: Hints(err)}
	}
	// The folder is not there if the engine is in a virtual machine.
	free := int64(-1)
	if _, left, known := procs.Space(e.DataDir); known {
		free = left
	}
	check := Check{Name: "engine", Status: "ok", Detail: fmt.Sprintf("%s (%s %s)", e.Place(ctx), e.Name, e.Version)}
	if problems, hints := e.Shortcomings(ctx, free); len(problems) > 0 {
		check.Status, check.Detail, check.Hints = "warning", check.Detail+", but "+strings.Join(problems, "; "), hints
	}
	return check
}

func (c *Client) checkVault() Check {
	where, err := vault.Vault{Store: c.host.Store}.Check()
	if err != nil {
		return Check{Name: "vault", Status: "failed", Detail: err.Error(), Hints: Hints(err)}
	}
	return Check{Name: "vault", Status: "ok", Detail: where}
}

func (c *Client) checkMemory() Check {
	settings, _ := config.Load(c.host.ConfigFile())
	used := pressure.InUse()
	level := keeper.NewMonitor(settings).Observe(used)
	check := Check{Name: "memory", Status: "ok", Detail: fmt.Sprintf("%.0f%% is in use, which is the level %v", used, level)}
	if level > pressure.Normal {
		check.Status, check.Hints = "warning", []string{"from the level critical on, lasting sandboxes wait to start, and sleeping ones stop"}
	}
	return check
}

// checkResidue also names damaged records.
func (c *Client) checkResidue(found Pruned) Check {
	check := Check{Name: "residue", Status: "ok", Detail: "nothing is left over"}
	var problems []string
	if len(found.Removed) > 0 {
		check.Detail = "removed " + hint.List(found.Removed)
	}
	if len(found.Left) > 0 {
		problems = append(problems, "cannot remove "+hint.List(found.Left))
	}
	for _, folder := range c.host.Store.Folders() {
		if _, err := folder.Spec(); err != nil && folder.IsLasting() {
			problems = append(problems, err.Error())
		}
	}
	if len(problems) > 0 {
		check.Status, check.Detail, check.Hints = "warning", strings.Join(problems, "; "), []string{"look into those by hand; `hutch prune` tries again"}
	}
	return check
}
