package keeper

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// Explanation says what a plan gives and withholds. Package hutch documents the fields.
type Explanation struct {
	Backend   string
	Enforces  backend.Promises
	Agent     string
	Workspace string
	Dir       string
	Home      string
	Net       string

	Readable, Writable, Hidden []Grant
	Reachable, Denied, Secrets []Grant
	Limits                     []Grant
	Env, NotEnforced           []string
	Settings                   []config.Setting
	// JudgePath takes one as a flag would.
	JudgePath func(string) (PathVerdict, error) `json:"-"`
}

// Grant is one line of an Explanation.
type Grant struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

// Explain describes what Run would do. It never holds a secret's value, or a variable's.
func Explain(ctx context.Context, host Host, asked policy.Policy, args []string) (Explanation, error) {
	p, err := newPlan(host, asked, Command{Args: args})
	if err == nil {
		defer p.release()
		p.explains = true
		err = p.complete(ctx, func(string) {})
	}
	if err != nil {
		return Explanation{}, err
	}
	return p.explain(), nil
}

// ExplainLasting does the same for a lasting sandbox.
func ExplainLasting(ctx context.Context, host Host, spec store.Spec) (Explanation, error) {
	p, err := lastingPlan(ctx, host, spec, toExplain, nil, func(string) {})
	if err != nil {
		return Explanation{}, err
	}
	defer p.release()
	return p.explain(), nil
}

func (p *plan) explain() Explanation {
	e := Explanation{
		Backend: p.backendName, Enforces: p.backend.Enforces(), Workspace: string(p.mode), Dir: p.placed(p.dir),
		Net: string(p.network.mode), Env: slices.Sorted(maps.Keys(p.env)),
		NotEnforced: p.backend.Caveats(backend.Plan{Program: p.host.Program, User: p.user.ids(), Mounts: p.view.planned(), Limits: p.wallLimits(p.limits)}),
	}
	e.Settings, e.JudgePath = config.Sources(p.layers.with(p.asked)), func(path string) (PathVerdict, error) {
		path, err := p.absolute(path)
		return p.judgePath(filepath.Clean(path)), err
	}
	if !p.walled && p.gated {
		e.Net, e.Writable = string(policy.NetOpen), []Grant{{"/", "all that the container has"}}
		e.Reachable = []Grant{{"any host", "all that the container can reach"}}
		p.explainSecrets(&e)
		return e
	}
	if !p.walled {
		e.Net, e.Writable = string(policy.NetOpen), []Grant{{"/", "all that you can write"}}
		e.Reachable = []Grant{{"any host", "there is no gate"}}
		return e
	}
	if p.agent != nil {
		e.Agent = p.agent.Name
	}
	if p.onImage() {
		e.Writable = append(e.Writable, Grant{"/", "the image " + p.argument + ", " + map[bool]string{false: "for this run", true: "kept with the sandbox"}[p.lasting]})
	}
	if p.traits != nil {
		e.NotEnforced = append(e.NotEnforced,
			"connections cannot be caught: a program must follow HTTPS_PROXY, and one that does not fails with no event",
			"nothing is mounted: the home, the temporary folder and a copy are at other paths, and what is hidden may fail to open rather than read as empty")
	}
	p.explainServices(&e)
	p.explainFiles(&e)
	p.explainNetwork(&e)
	p.explainRelayed(&e)
	p.explainSecrets(&e)
	e.NotEnforced = append(e.NotEnforced, p.notices...)
	if len(p.layers.absent) > 0 {
		e.NotEnforced = append(e.NotEnforced, "nothing is hidden at "+hint.List(p.layers.absent)+", since nothing was there at the start")
	}
	p.explainLimits(&e)
	return e
}

func (p *plan) explainFiles(e *Explanation) {
	for _, m := range p.view.mounts {
		grant := Grant{m.Target, m.why}
		if grant.What = p.placed(m.Target); p.traits != nil && m.Kind == backend.Memory {
			grant = Grant{p.tempDir(), "private"}
		}
		if m.why == "workspace" && p.mode == policy.Copy {
			grant.Why = "a copy of the workspace"
		}
		if showsHost(m.Mount) && m.Source != m.Target {
			grant.Why += ", from " + m.Source
		}
		if m.Kind == backend.Private && m.Target == p.user.homeMount() && (p.project != "" || p.lasting) && !p.inPod() {
			e.Home = m.Source
		}
		if slices.Contains(e.Writable, grant) {
			continue
		}
		if m.Writable {
			e.Writable = append(e.Writable, grant)
		} else if m.FromHost() {
			e.Readable = append(e.Readable, grant)
		}
	}
	for _, c := range p.view.covers {
		for _, m := range p.view.mountsFor(c) {
			list := &e.Hidden
			if m.Kind == backend.Seal {
				list = &e.Readable
			}
			if grant := (Grant{m.Target, c.why}); !slices.Contains(*list, grant) {
				*list = append(*list, grant)
			}
		}
	}
	if p.traits == nil && slices.ContainsFunc(p.view.mounts, func(m viewMount) bool { return m.Kind == backend.Shared }) {
		e.NotEnforced = append(e.NotEnforced,
			"a socket of the host's in a shared folder can be reached for up to a second after it appears, and always if it was bound by a relative path")
	}
	if slices.Contains(p.view.granted, filepath.Join(p.project, ".git")) {
		e.NotEnforced = append(e.NotEnforced, "you shared .git itself: if it is writable, your git will run what the command plants there")
	}
	if p.mode == policy.Live {
		e.NotEnforced = append(e.NotEnforced,
			"the workspace is live: the command can change scripts that you run later, and a mask has a short gap when you replace its file")
	}
}
