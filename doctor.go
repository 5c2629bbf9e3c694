package hutch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/backend/virtual"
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
	if c.server != nil {
		checks, err := ask[[]Check](ctx, c, "GET /doctor", nil, nil)
		if err != nil {
			return []Check{{Name: "server", Status: "failed", Detail: err.Error(), Hints: Hints(err)}}
		}
		return checks
	}
	if _, err := config.Load(c.host.ConfigFile()); err != nil {
		return []Check{{Name: "config", Status: "failed", Detail: err.Error(), Hints: Hints(err)}}
	}
	checks := []Check{{Name: "state", Status: "ok", Detail: c.host.Store.Dir}}
	residue := c.prune(ctx) // first, since a start sweeps too
	c.host.ForgetChoice()
	walls, best := c.checkWalls(ctx)
	if checks = append(checks, walls...); keeper.IsWSL() {
		checks = append(checks, Check{Name: "wsl", Status: "ok", Detail: "this is Linux to hutch, and no Windows program can be started from inside; not yet run on real hardware"})
	}
	if best == "" {
		return append(append(checks, c.checkEngine(ctx)), c.checkMachines(ctx)...)
	}
	if c.host.Traits(best) == nil {
		checks = append(checks, c.checkNesting(ctx, best))
	}
	checks = append(checks, c.checkLimits(ctx, best), c.checkMemory(), c.checkResidue(residue), c.checkVault(), c.checkEngine(ctx))
	checks = append(checks, c.checkMachines(ctx)...)

	registries := Check{Name: "registries", Status: "ok"}
	if explained, err := c.Explain(ctx, Policy{Backend: best, Workspace: "private", NoPresets: true, Allow: []string{"@registries"}}); err != nil {
		registries.Status, registries.Detail, registries.Hints = "failed", err.Error(), Hints(err)
	} else {
		registries.Detail = strings.Join(convert(explained.Reachable, func(g Grant) string { return g.What }), ", ")
	}
	return append(checks, registries)
}

// tryEmpty runs a command, or the shell with nothing to do, in a sandbox with no project.
func (c *Client) tryEmpty(ctx context.Context, p Policy, args ...string) (status int, err error) {
	if p.Workspace, p.Net, p.Timeout = "private", "off", 20*time.Second; len(args) == 0 && runtime.GOOS == "windows" {
		args = []string{"cmd", "/c", "exit"}
	} else if len(args) == 0 {
		args = []string{"/bin/sh", "-c", ":"}
	}
	result, err := c.Run(ctx, p, Command{Args: args})
	if err == nil && result.Status != 0 {
		err = fmt.Errorf("%s ended with status %d inside", args[0], result.Status)
	}
	return result.Status, err
}

// checkWalls tries the backends in the order that auto does, up to the first that works.
func (c *Client) checkWalls(ctx context.Context) (checks []Check, best string) {
	for _, name := range c.host.Local {
		check := Check{Name: name, Status: "ok", Detail: "a sandbox starts and runs a command"}
		_, err := c.tryEmpty(ctx, Policy{Backend: name})
		if err != nil {
			check.Status, check.Detail, check.Hints = "failed", err.Error(), Hints(err)
			if diagnoser, is := c.host.Backends[name].(backend.Diagnoser); is {
				check.Hints = diagnoser.Obstacles()
			}
		}
		if traits := c.host.Traits(name); traits != nil && traits.Unproven {
			if check.Detail += "; this backend is not yet run on real hardware"; err == nil {
				check.Status, check.Detail = "warning", check.Detail+", but its boundaries have held here"
			}
		}
		if err != nil {
			checks = append(checks, check)
			continue
		}
		for i := range checks {
			checks[i].Status, check.Detail = "warning", "a sandbox starts and runs a command, so `hutch run` uses this one"
		}
		return append(checks, check), name
	}
	return checks, ""
}

func (c *Client) checkNesting(ctx context.Context, backend string) Check {
	switch status, _ := c.tryEmpty(ctx, Policy{Backend: backend}, strings.Fields("unshare --map-root-user --mount --pid --fork --mount-proc true")...); status {
	case 0:
		return Check{Name: "nesting", Status: "ok", Detail: "agents can start their own sandboxes and browsers inside"}
	case StatusNotFound:
		return Check{Name: "nesting", Status: "warning", Detail: "not checked", Hints: []string{"install util-linux, for unshare"}}
	}
	return Check{Name: "nesting", Status: "warning", Detail: "a sandbox cannot start inside one", Hints: []string{"turn off the agent's own sandbox, and give browsers --no-sandbox"}}
}

func (c *Client) checkLimits(ctx context.Context, backend string) Check {
	check := Check{Name: "limits", Status: "ok", Detail: "cgroups enforce CPU, memory and pids"}
	switch runtime.GOOS {
	case "windows":
		return Check{Name: "limits", Status: "ok", Detail: "a job object enforces CPU, memory and pids"}
	case "darwin":
		return Check{Name: "limits", Status: "warning", Detail: "CPU has no limit, and a watcher enforces memory and pids", Hints: []string{"for hard limits, use --backend image:IMAGE"}}
	}
	if _, err := c.tryEmpty(ctx, Policy{Backend: backend, CPUs: "1"}); err != nil {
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

// checkMachines boots none. One that is missing fails only if the user's settings need it.
func (c *Client) checkMachines(ctx context.Context) (checks []Check) {
	settings, _ := config.Load(c.host.ConfigFile())
	host, _ := c.host.Machines() // Doctor has read the file
	add := func(name string, machine virtual.Backend) {
		fitness, err := machine.Check(ctx, host)
		check := Check{Name: name, Status: "ok", Detail: fitness.Detail}
		switch {
		case err != nil && strings.HasPrefix(settings.Layer.Policy.Backend, name+":") && keeper.JoinedPath(settings.Layer.Policy.Backend) == "":
			check.Status, check.Detail, check.Hints = "failed", err.Error(), Hints(err)
		case err != nil:
			check.Detail = strings.Join(append([]string{"not usable, and not needed: " + err.Error()}, Hints(err)...), "; ")
		case fitness.Emulated != "":
			check.Detail += " (" + fitness.Emulated + ")"
		}
		if err == nil && machine.Managed {
			if kernel, err := machine.Kernel(host); err != nil {
				check.Status, check.Detail, check.Hints = "warning", check.Detail+"; only an image with a kernel boots: "+err.Error(), Hints(err)
			} else {
				check.Detail += "; " + kernel
			}
		}
		if name != machine.Name {
			check.Detail = "for " + machine.Name + ":VM-ID:HOST-PATH: " + check.Detail
		}
		if machine.Untried && !strings.Contains(check.Detail, virtual.NotYetRun) {
			check.Detail += "; " + virtual.NotYetRun
		}
		checks = append(checks, check)
	}
	for _, machine := range builtin.Machines() {
		if add(machine.Name, machine); machine.Joiner != nil {
			add("ssh", machine.Joined())
		}
	}
	return checks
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
