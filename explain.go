package hutch

import (
	"context"
	"errors"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
)

// Explanation says what a policy gives and withholds on this machine.
type Explanation struct {
	Version  string   `json:"version"`
	Backend  string   `json:"backend"`
	Enforces Promises `json:"enforces"`
	// Agent is the profile in use, if any.
	Agent     string `json:"agent,omitempty"`
	Workspace string `json:"workspace"`
	// Dir is where the command starts.
	Dir string `json:"dir"`
	// Home is where the host keeps the project's private home.
	Home string `json:"home,omitempty"`
	Net  string `json:"net"`

	// Readable, Writable and Hidden hold paths as they are inside. All others are absent.
	Readable []Grant `json:"readable"`
	Writable []Grant `json:"writable"`
	Hidden   []Grant `json:"hidden"`
	// Reachable and Denied hold hosts.
	Reachable []Grant `json:"reachable"`
	Denied    []Grant `json:"denied"`
	// Secrets and Env hold names, never values.
	Secrets []Grant  `json:"secrets"`
	Env     []string `json:"env"`
	// Limits hold a flag's name and its value.
	Limits []Grant `json:"limits"`
	// NotEnforced lists, for people, what this sandbox would not stop.
	NotEnforced []string `json:"not_enforced"`
	// Settings are those that are not defaults.
	Settings []Setting `json:"settings"`

	judgePath func(string) (keeper.PathVerdict, error)
}

// Setting is a flag's value, or one item of its list.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`
	// From is "flag", a file and a line, "hutch allow --always", or an isolation that implies it.
	From string `json:"from"`
}

func settings(list []config.Setting) []Setting {
	return convert(list, func(s config.Setting) Setting { return Setting(s) })
}

// PathAccess is what a sandbox has at one path.
type PathAccess struct {
	// Path is without the links that led to it.
	Path string `json:"path"`
	// Access is "writable", "read-only", "hidden", "absent", or "private" where it has its own in the place of the host's.
	Access string `json:"access"`
	Rule   string `json:"rule"`
	// Remedy is the change of flags that would give more, if one would.
	Remedy string `json:"remedy,omitempty"`
}

// Path names the rule for a path. It works only on an Explanation that a Client has just made.
func (e Explanation) Path(path string) (PathAccess, error) {
	if e.judgePath == nil {
		return PathAccess{}, errors.New("this Explanation is from a server, or not from Explain or ExplainSandbox")
	}
	verdict, err := e.judgePath(path)
	return PathAccess(verdict), err
}

// Promises are the things that a backend enforces.
type Promises struct {
	Files     bool `json:"files"`
	Network   bool `json:"network"`
	Secrets   bool `json:"secrets"`
	Limits    bool `json:"limits"`
	OwnKernel bool `json:"own_kernel"`
}

// Grant is a path, a host or a secret, and why it is listed.
type Grant struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

// Explain works a policy out for a command, as Run would, and runs nothing in a sandbox.
func (c *Client) Explain(ctx context.Context, p Policy, args ...string) (Explanation, error) {
	if c.server != nil {
		return askOfPolicy[Explanation](ctx, c, "POST /explain", p)
	}
	return newExplanation(keeper.Explain(ctx, c.host, policy.Policy(p), args))
}

// ExplainSandbox says what is in force in a lasting sandbox or a Run, or what a stopped sandbox would start with.
func (c *Client) ExplainSandbox(ctx context.Context, name string) (Explanation, error) {
	if c.server != nil {
		return ask[Explanation](ctx, c, of("GET", name, "/explain"), nil, nil)
	}
	return newExplanation(c.sandbox(name).Explain(ctx))
}

func newExplanation(e keeper.Explanation, err error) (Explanation, error) {
	if err != nil {
		return Explanation{}, err
	}
	grants := func(list []keeper.Grant) []Grant {
		return convert(list, func(g keeper.Grant) Grant { return Grant(g) })
	}
	return Explanation{
		Version: Version(), Backend: e.Backend, Enforces: Promises(e.Enforces), Agent: e.Agent,
		Workspace: e.Workspace, Dir: e.Dir, Home: e.Home, Net: e.Net,
		Readable: grants(e.Readable), Writable: grants(e.Writable), Hidden: grants(e.Hidden),
		Reachable: grants(e.Reachable), Denied: grants(e.Denied), Secrets: grants(e.Secrets),
		Env: e.Env, Limits: grants(e.Limits), NotEnforced: e.NotEnforced, Settings: settings(e.Settings), judgePath: e.JudgePath,
	}, nil
}
