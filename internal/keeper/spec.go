package keeper

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/engine"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/toolchain"
)

// shapingVariables are those of the environment that a lasting sandbox keeps from its creator.
func shapingVariables() []string {
	names := slices.Concat([]string{"HOME", "SHELL", "USER", "LOGNAME", "JAVA_HOME", "HUTCH_KERNEL", config.AwakeVariable}, terminalVariables, hostVariables, toolchain.Variables, gitIdentity, engine.Variables)
	for _, provider := range agent.Providers {
		names = append(names, provider.BaseURLs...)
	}
	for _, name := range agent.Names() {
		profile, _ := agent.Choose(name, "")
		names = append(names, profile.Pass...)
	}
	return names
}

// NewSpec returns one for a settled policy, with what it keeps of this process's environment.
func NewSpec(host Host, settled policy.Policy) store.Spec {
	names := shapingVariables()
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(names, name)
	})
	return store.Spec{Policy: settled, Env: hostpath.Names(env), DefaultDisk: (&plan{host: host}).machineLimits().Disk}
}

// takeEnvironment makes this process's the one that a sandbox was made in, as far as that shapes it.
func takeEnvironment(spec store.Spec) {
	for _, name := range shapingVariables() {
		os.Unsetenv(name)
	}
	for _, entry := range hostpath.Strings(spec.Env) {
		name, value, _ := strings.Cut(entry, "=")
		os.Setenv(name, value)
	}
}

// Settle makes a policy mean the same from any folder and any environment, so that it can be stored.
func Settle(host Host, asked policy.Policy) (policy.Policy, error) {
	p := &plan{host: host, policy: asked, env: map[string]string{}, envFiles: map[string][]string{}}
	var err error
	if p.user, err = currentAccount(); err != nil {
		return asked, err
	}
	if p.paths.Tainted, err = host.Store.Written(); err != nil {
		return asked, err
	}
	for _, list := range []*[]string{&asked.ReadOnly, &asked.ReadWrite, &asked.Hide, &asked.CAs} {
		*list = slices.Clone(*list)
		for i, path := range *list {
			if path == "" || path[0] == ':' {
				continue // refused later, by name
			}
			if (*list)[i], err = p.absolute(path); err != nil {
				return asked, err
			}
		}
	}
	if asked.Dir != "" {
		found, err := p.resolve(asked.Dir)
		if err != nil {
			return asked, hint.Wrap(fmt.Errorf("open the project: %w", err), "name its folder with -C DIR")
		}
		asked.Dir = found.Path
	}
	// As in a run, a file that also holds a secret must not undo its stand-in.
	under, err := host.readLayers(asked)
	if err != nil {
		return asked, err
	}
	merged := config.Merge(under.with(asked))
	if merged.GitHub != "" {
		merged.Secrets = slices.Concat(merged.Secrets, ghVariables)
	}
	for _, text := range slices.Concat(merged.Secrets, merged.Reveal) {
		name, _, _ := strings.Cut(text, "@")
		p.network.secrets = append(p.network.secrets, secret.Secret{Name: name})
	}
	if profile, _ := agent.Choose(merged.Agent, ""); profile != nil {
		for _, provider := range profile.Providers(func(name string) string { return name }) {
			for _, key := range slices.DeleteFunc(slices.Clone(provider.Keys), p.setByUser) {
				p.network.secrets = append(p.network.secrets, secret.Secret{Name: key})
			}
		}
	}
	if err := p.addUserEnvironment(); err != nil {
		return asked, err
	}
	asked.Env, asked.EnvFiles = nil, nil
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		asked.Env = append(asked.Env, name+"="+p.env[name])
	}
	_, err = asked.Limits(policy.Limits{})
	return asked, cmp.Or(err, asked.CheckStorable())
}

// Check reports whether a lasting sandbox could start from spec, and whether the rules in allows would then count.
func Check(ctx context.Context, host Host, spec store.Spec, allows ...string) error {
	p, err := lastingPlan(ctx, host, spec, toCheck, nil, func(string) {})
	if err != nil {
		return err
	}
	defer p.release()
	return p.checkAllows(allows)
}

// purpose is what a lasting sandbox is planned for.
type purpose int

const (
	toStart purpose = iota
	toCheck
	toExplain
)

func lastingPlan(ctx context.Context, host Host, spec store.Spec, why purpose, saved *store.Saved, notify func(string)) (*plan, error) {
	p, err := newPlan(host, spec.Policy, Command{Name: spec.Name})
	if err != nil {
		return nil, err
	}
	p.lasting, p.resumes, p.explains = true, why == toStart, why == toExplain
	if p.saved = saved; saved != nil {
		maps.Copy(p.standIns, saved.StandIns)
	}
	p.defaultDisk, p.created, p.pins = spec.DefaultDisk, spec.Created, spec.Pins
	p.layers.add(config.Layer{Name: "--policy", Policy: policy.Policy{Hide: hostpath.Strings(spec.HideIfThere)}}, "")
	p.ask(spec.Policy)
	if why == toStart {
		p.warm()
	}
	if err = p.complete(ctx, notify); err == nil {
		return p, nil
	}
	if p.release(); p.work != nil && p.work.Resumed() {
		p.work.Abandon()
		p.work.Close()
	}
	return p, err
}
