package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

// CheckCommand keeps the server's environment and the operator's secrets from a caller. secrets hold NAME or NAME@HOST.
func (r Rules) CheckCommand(ctx context.Context, sandbox string, env, secrets []string, reveal ...string) error {
	if slices.ContainsFunc(env, func(entry string) bool { return !strings.Contains(entry, "=") }) {
		return hint.Because(hint.Denied, errors.New("a variable has no value, and the server passes on none of its own"), "write it as NAME=VALUE")
	}
	if err := r.CheckSecretHosts(ctx, secrets...); err != nil {
		return err
	}
	if len(secrets)+len(reveal) == 0 || r.CheckScope(ctx, "") == nil {
		return nil
	}
	all, err := r.hub.Client.Secrets(ctx, "")
	if err != nil {
		return err
	}
	for _, text := range slices.Concat(secrets, reveal) {
		name, _, _ := strings.Cut(text, "@")
		named := slices.DeleteFunc(slices.Clone(all), func(s hutch.Secret) bool { return s.Name != name })
		// Were its own removed, the sandbox would be given the operator's.
		if slices.ContainsFunc(named, isOperators) {
			return forbid(fmt.Sprintf("use a secret named %.100s, since the operator has one", name), permitSecrets)
		}
		if !slices.ContainsFunc(named, func(s hutch.Secret) bool { return s.Scope == "sandbox:"+sandbox }) {
			return hint.Because(hint.Denied, fmt.Errorf("the sandbox has no secret of its own named %.100s", name), "set it first, with the scope "+hint.ShellWord("sandbox:"+sandbox))
		}
	}
	return nil
}

// isOperators is true of one that a sandbox finds if it has none of its own.
func isOperators(s hutch.Secret) bool {
	return !strings.HasPrefix(s.Scope, "sandbox:") && !strings.HasPrefix(s.Scope, "shared:")
}

// checkBaseURLs guards the variables of a policy that say where a provider's key goes. Those of one command do not.
func (r Rules) checkBaseURLs(ctx context.Context, sandbox string, env []string) error {
	for _, entry := range env {
		variable, _, _ := strings.Cut(entry, "=")
		i := slices.IndexFunc(agent.Providers, func(p agent.Provider) bool { return slices.Contains(p.BaseURLs, variable) })
		if i < 0 || CallerOf(ctx).Operator {
			continue
		}
		own, ownErr := r.own()
		stored, err := r.hub.Client.Secrets(ctx, "")
		if err = cmp.Or(ownErr, err); err != nil {
			return err
		}
		isKey := func(name string) bool { return slices.Contains(agent.Providers[i].Keys, name) }
		spec, _ := r.hub.Sandbox(sandbox).Spec()
		// An agent would take a key that is stored later.
		if cmp.Or(spec.Policy.Agent, own.Agent, "none") != "none" || slices.ContainsFunc(own.Secrets, isKey) ||
			slices.ContainsFunc(stored, func(s hutch.Secret) bool { return isKey(s.Name) && isOperators(s) }) {
			return hint.Because(hint.Denied, fmt.Errorf("%s says where the operator's key goes, so a caller's policy cannot set it", variable), "give it to a command instead")
		}
	}
	return nil
}

// CheckRemoval keeps a sandbox from naming a secret that it has not got, which the operator could later store for themself.
func (r Rules) CheckRemoval(ctx context.Context, secret hutch.Secret) error {
	sandbox, own := strings.CutPrefix(secret.Scope, "sandbox:")
	if !own || r.CheckScope(ctx, "") == nil {
		return r.CheckScope(ctx, secret.Scope)
	}
	namesIt := func(text string) bool { return strings.HasPrefix(text+"@", secret.Name+"@") }
	spec, err := r.hub.Sandbox(sandbox).Spec()
	if hint.Is(err, hint.NotFound) {
		return nil
	}
	if slices.ContainsFunc(slices.Concat(spec.Policy.Secrets, spec.Policy.Reveal), namesIt) {
		return hint.Because(hint.Running, fmt.Errorf("the policy of %q names %s", sandbox, secret.Name), "first reset its secret and reveal")
	}
	processes, _, err := r.hub.Sandbox(sandbox).Processes(ctx)
	for _, p := range processes {
		if (p.Restart || p.PID != 0) && slices.ContainsFunc(slices.Concat(p.Secrets, p.Reveal), namesIt) {
			return hint.Because(hint.Running, fmt.Errorf("command %d of %q names %s", p.ID, sandbox, secret.Name), "first kill it")
		}
	}
	return err
}

// CheckSecretHosts holds NAME@HOST,... to the operator's network, since a secret also allows its hosts.
func (r Rules) CheckSecretHosts(ctx context.Context, secrets ...string) error {
	if len(secrets) == 0 || r.Net == policy.NetOpen || CallerOf(ctx).Operator {
		return nil
	}
	own, err := r.own()
	if err != nil {
		return err
	}
	allowed := patternsOf(own.Allow)
	for _, text := range secrets {
		name, hosts, err := policy.ParseSecret(text)
		if err != nil {
			return err
		} else if hosts == nil { // they would come from the vault or from a variable
			return hint.Because(hint.Denied, fmt.Errorf("this server lists its hosts, so the secret %s must name its own", name), "write it as "+name+"@HOST")
		}
		for _, host := range hosts {
			if !slices.ContainsFunc(allowed, func(p policy.Pattern) bool {
				return p.Covers(host) && (p.Port == host.Port || host.Port == 80 || host.Port == 443)
			}) {
				return forbid(fmt.Sprintf("send a secret to %s, which is not among its hosts", host), "")
			}
		}
	}
	return nil
}

// patternsOf returns the hosts of allow rules, and of the presets for providers.
func patternsOf(allow []string) (patterns []policy.Pattern) {
	for _, list := range allow {
		for _, text := range policy.SplitRules(list) {
			text = strings.TrimSpace(text)
			if rule, err := policy.ParseRule(text); err == nil {
				patterns = append(patterns, rule.Pattern)
			}
			for _, provider := range agent.Providers {
				if text != "@ai" && text != "@"+provider.Name {
					continue
				}
				for _, host := range provider.Hosts {
					patterns = append(patterns, policy.Pattern{Host: policy.Host(host)})
				}
			}
		}
	}
	return patterns
}
