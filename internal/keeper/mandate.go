package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// Mandate is the policy that a plan's tasks have at most. It means the same from any folder.
type Mandate struct {
	Policy      policy.Policy   `json:"policy"`
	HideIfThere []hostpath.Name `json:"hide_if_there,omitempty"`
	// Lender is the lasting sandbox that it comes from, if any.
	Lender string `json:"lender,omitempty"`
}

// NewMandate returns one for some flags.
func NewMandate(host Host, asked policy.Policy) (Mandate, error) {
	asked, hides, err := AbsorbFile(WithJoinedPath(asked))
	if err != nil {
		return Mandate{}, err
	}
	if cmp.Or(asked.Workspace, string(policy.Copy)) != string(policy.Copy) || asked.Checkpoint || len(asked.Publish) > 0 {
		return Mandate{}, hint.Wrap(errors.New("each task works in a copy, and publishes no port"), "drop --workspace, --checkpoint and -p")
	}
	asked.Workspace, asked.Dir = string(policy.Copy), cmp.Or(asked.Dir, ".")
	if asked, err = Settle(host, asked); err == nil {
		asked, err = FixShape(host, asked)
	}
	return Mandate{Policy: asked, HideIfThere: hostpath.Names(hides)}, err
}

// MandateOf returns a lasting sandbox's, and gives this process the environment that shapes it.
func MandateOf(spec store.Spec) (Mandate, error) {
	if spec.Policy.Dir == "" {
		return Mandate{}, hint.Wrap(fmt.Errorf("%q has no project to give copies of", spec.Name), "run the commands in the sandbox itself")
	}
	takeEnvironment(spec)
	p := spec.Policy
	p.Workspace, p.Publish, p.Idle, p.StopAfter = string(policy.Copy), nil, 0, 0
	return Mandate{Policy: p, HideIfThere: spec.HideIfThere, Lender: spec.Name}, nil
}

// plan is for a sandbox that nobody attends.
func (m Mandate) plan(host Host, name, program string, change policy.Policy) (*plan, error) {
	asked, err := m.Policy.Changed(change, nil)
	if err != nil {
		return nil, err
	}
	p, err := newPlan(host, asked, Command{Name: name, Args: []string{program}})
	if err != nil {
		return nil, err
	}
	if p.folder().IsLasting() {
		return nil, hint.Because(hint.Exists, fmt.Errorf("%q is a lasting sandbox", name), "give the plan another --name")
	}
	if p.policy.Net == string(policy.NetAsk) {
		asked.Net = string(policy.NetList)
	}
	asked.Pids = cmp.Or(p.policy.Pids, policy.CrowdPids)
	if p.lender = m.Lender; p.lender != "" {
		asked.Agent = cmp.Or(p.policy.Agent, "none")
	}
	p.layers.add(config.Layer{Name: "--policy", Policy: policy.Policy{Hide: hostpath.Strings(m.HideIfThere)}}, "")
	p.ask(asked)
	p.policy.Publish = nil
	return p, nil
}

// Bounds are what a task's own policy may not exceed.
type Bounds struct {
	merged policy.Policy
	limits policy.Limits
}

// Bounds returns those that OpenTrunk would, and makes no copy.
func (m Mandate) Bounds(ctx context.Context, host Host) (Bounds, error) {
	p, err := m.plan(host, "", "sh", policy.Policy{})
	if err != nil {
		return Bounds{}, err
	}
	defer p.release()
	p.explains = true
	err = p.complete(ctx, func(string) {})
	return Bounds{p.policy, p.limits}, err
}

// CheckNarrower refuses a policy that would give a task more than one with the policy parent has.
func (b Bounds) CheckNarrower(own, parent policy.Policy) error {
	base, err := b.merged.Changed(parent, nil)
	_, grants := config.Layer{Policy: own}.Split(base, b.limits)
	if wider := grants.Settings(); len(wider) > 0 {
		return hint.Wrap(fmt.Errorf("%s = %.80q is wider than its parent's policy", wider[0].Key, wider[0].Value), "a task can only narrow; give the plan what its tasks need, with flags or hutch.toml")
	}
	return cmp.Or(err, own.Check())
}
