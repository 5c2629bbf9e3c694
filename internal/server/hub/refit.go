package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
)

// fit returns a policy as it is once it has nothing that the rules would refuse, and all that they lay under a new one.
func (r Rules) fit(p policy.Policy) policy.Policy {
	mode := policy.NetMode(cmp.Or(p.Net, map[bool]string{true: string(policy.NetAsk), false: string(policy.NetList)}[p.Isolation == "strict"]))
	if narrower(mode, r.Net) != mode {
		p.Net = string(r.Net)
	}
	if r.Net != policy.NetOpen {
		p.Allow = slices.DeleteFunc(slices.Clone(p.Allow), func(rule string) bool { return !slices.Contains(r.Base.Allow, rule) })
		p.Secrets = slices.DeleteFunc(slices.Clone(p.Secrets), func(secret string) bool {
			return !slices.Contains(r.Base.Secrets, secret) && r.CheckSecretHosts(context.Background(), secret) != nil
		})
	}
	p.Allow, p.Deny = including(p.Allow, r.Base.Allow), including(p.Deny, r.Base.Deny)
	p.NoPresets, p.Inspect = p.NoPresets || r.Base.NoPresets, p.Inspect || r.Base.Inspect
	return lowered(p, r.Base, policy.Limits{})
}

func including(list, more []string) []string {
	return slices.Concat(list, slices.DeleteFunc(slices.Clone(more), func(item string) bool { return slices.Contains(list, item) }))
}

// Refit brings a member's sandbox within their ceiling, and dresses it. One that cannot be changed as it runs is stopped.
func (h *Hub) Refit(ctx context.Context, name string) error {
	if h.Member == "" || h.evicted.Err() != nil {
		return h.Mirror(ctx, name)
	}
	s := h.Sandbox(name)
	spec, err := s.Spec()
	if err != nil {
		return nil //nolint:nilerr // one that is gone or damaged cannot start
	}
	fitted := h.Rules().fit(spec.Policy)
	if h.Dress != nil {
		if fitted.Env, err = h.Dress(ctx, name, fitted.Env); err != nil {
			return err
		}
		slices.Sort(fitted.Env)
		slices.Sort(spec.Policy.Env)
	}
	r, keys := h.Rules(), fitted.Differences(spec.Policy)
	if len(keys) > 0 && s.Set(ctx, fitted.Only(keys...), keys, nil) != nil || r.isOverreached(ctx, s) {
		err = s.Impose(ctx, "its organisation's policy has changed", func(spec *store.Spec, state *store.State) {
			spec.Policy, _ = spec.Policy.Changed(fitted.Only(keys...), keys)
			state.Processes = slices.DeleteFunc(state.Processes, r.refusesSecretsOf)
		})
	}
	// One whose record is damaged cannot start either, and must not hold up its removal.
	if _, damage := h.Host.Store.Folder(name).State(); hint.Is(err, hint.NotFound) || damage != nil {
		err = nil
	}
	return cmp.Or(err, h.Mirror(ctx, name))
}

func (r Rules) refusesSecretsOf(p store.Process) bool {
	return r.CheckSecretHosts(context.Background(), p.Secrets...) != nil
}

// isOverreached looks at what a policy does not show: a boost, and the hosts of a command's secrets.
func (r Rules) isOverreached(ctx context.Context, s lasting.Sandbox) bool {
	var status control.Status
	if r.CheckBoost(context.Background()) != nil && s.Ask(ctx, control.Request{Op: control.OpStatus}, &status) == nil && status.Boosted {
		return true
	}
	if r.Net == policy.NetOpen {
		return false
	}
	processes, _, _ := s.Processes(ctx)
	return slices.ContainsFunc(processes, func(p control.Process) bool { return (p.Restart || p.PID != 0) && r.refusesSecretsOf(p.Process) })
}

// RefitAll is Refit for each of a member's.
func (h *Hub) RefitAll(ctx context.Context) (err error) {
	if h.Member == "" {
		return nil
	}
	for _, name := range h.Names() {
		err = errors.Join(err, h.Refit(ctx, name))
	}
	return err
}
