package keeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/registry"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/toolchain"
)

const githubDownloads = "@github-downloads"

var githubHosts = []string{
	"github.com", "codeload.github.com", "raw.githubusercontent.com",
	"objects.githubusercontent.com", "release-assets.githubusercontent.com",
}

// Presets lists the names that a rule may be.
func Presets() []string {
	names := []string{"@ai", registry.Name, githubDownloads}
	for _, provider := range agent.Providers {
		names = append(names, "@"+provider.Name)
	}
	return names
}

// network is what a sandbox may reach, and with which secrets.
type network struct {
	mode        policy.NetMode
	allow, deny []policy.Rule
	routes      []policy.Route
	secrets     []secret.Secret
	registries  func() registry.Preset
}

func (n *network) hasSecret(name string) bool {
	return slices.ContainsFunc(n.secrets, func(s secret.Secret) bool { return s.Name == name })
}

func (n *network) hasRoute(from policy.Endpoint) bool {
	return slices.ContainsFunc(n.routes, func(r policy.Route) bool { return r.From == from })
}

func (p *plan) planNetwork(ctx context.Context, progress func(string)) (err error) {
	n := &p.network
	if n.mode, err = policy.ParseNetMode(p.policy.Net); err != nil {
		return err
	}
	if n.registries == nil {
		n.registries = sync.OnceValue(func() registry.Preset {
			return registry.Learn(ctx, registry.User{
				Home: p.user.home, Paths: p.paths, Pass: toolchain.Variables, CacheDir: p.host.Store.CacheDir(), Scope: p.ownDir,
				Asking: func() { progress("asking your package managers which registries they use") },
			})
		})
	}
	if err := p.parseRoutes(); err != nil {
		return err
	}
	if n.allow, err = n.parseRules("--allow", p.policy.Allow); err != nil {
		return err
	}
	if n.deny, err = n.parseRules("--deny", p.policy.Deny); err != nil {
		return err
	}
	for _, text := range p.policy.Secrets {
		if err := p.addSecret(text); err != nil {
			return err
		}
	}
	if p.agent != nil {
		if err := p.addAgent(); err != nil {
			return err
		}
	}
	if !p.policy.NoPresets {
		n.allow = append(n.allow, named(githubDownloads, githubHosts)...)
	}
	if n.mode != policy.NetOff && (!p.policy.NoPresets || slices.Contains(p.policy.Allow, registry.Name)) {
		p.addRegistries()
	}
	return nil
}

func (p *plan) parseRoutes() error {
	for _, text := range p.policy.Routes {
		route, err := policy.ParseRoute(text)
		if err == nil && p.network.hasRoute(route.From) && !slices.Contains(p.network.routes, route) {
			err = hint.Wrap(fmt.Errorf("%s has a route already", route.From), "keep one of the two")
		}
		if err != nil {
			return fmt.Errorf("--route %s: %w", text, err)
		}
		p.network.routes = append(p.network.routes, route)
	}
	return nil
}

func (n *network) parseRules(flag string, texts []string) ([]policy.Rule, error) {
	var rules []policy.Rule
	for _, list := range texts {
		for text := range strings.SplitSeq(list, ",") {
			more, err := n.parseRule(strings.TrimSpace(text), flag == "--allow")
			if err != nil {
				return nil, fmt.Errorf("%s %.300s: %w", flag, text, err)
			}
			rules = append(rules, more...)
		}
	}
	return rules, nil
}

func (n *network) parseRule(text string, allows bool) ([]policy.Rule, error) {
	switch {
	case text == registry.Name:
		rules := slices.Clone(n.registries().Rules)
		for _, route := range n.registries().Routes {
			rules = append(rules, policy.Rule{Pattern: policy.Pattern{Host: route.From.Host, Port: route.From.Port}, Origin: text})
		}
		return rules, nil
	case text == githubDownloads:
		return named(text, githubHosts), nil
	case slices.Contains(Presets(), text):
		var rules []policy.Rule
		for _, provider := range agent.Providers {
			if text == "@ai" || text == "@"+provider.Name {
				rules = append(rules, named(text, provider.Hosts)...)
			}
		}
		return rules, nil
	case strings.HasPrefix(text, "@"):
		return nil, hint.Wrap(errors.New("there is no such preset"), "the presets are "+strings.Join(Presets(), ", "))
	}
	pattern, err := policy.ParsePattern(text)
	if err == nil && allows && !n.routed(pattern) {
		err = pattern.CheckAllowable()
	}
	return []policy.Rule{{Pattern: pattern, Origin: pattern.String()}}, err
}

func (n *network) routed(pattern policy.Pattern) bool {
	return !pattern.Subdomains && slices.ContainsFunc(n.routes, func(r policy.Route) bool { return pattern.Matches(r.From) })
}

// named makes rules of hutch's own lists, whose hosts are already canonical.
func named(origin string, hosts []string) []policy.Rule {
	rules := make([]policy.Rule, len(hosts))
	for i, host := range hosts {
		rules[i] = policy.Rule{Pattern: policy.Pattern{Host: policy.Host(host)}, Origin: origin}
	}
	return rules
}

func (p *plan) addRegistries() {
	n, preset := &p.network, p.network.registries()
	n.allow, n.secrets = append(n.allow, preset.Rules...), append(n.secrets, preset.Secrets...)
	for _, route := range preset.Routes {
		if !n.hasRoute(route.From) {
			n.routes = append(n.routes, route)
		}
	}
	maps.Copy(p.homeFiles, preset.Files)
}
