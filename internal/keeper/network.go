package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/registry"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/toolchain"
)

// network is what a sandbox may reach, and with which secrets.
type network struct {
	mode        policy.NetMode
	allow, deny []policy.Rule
	routes      []policy.Route
	secrets     []secret.Secret
	headers     []secret.Headers
	registries  func() registry.Preset
	// relayed are the providers that a server's model gateway answers for.
	relayed []agent.Style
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
	if !p.walled {
		n.mode = policy.NetList // of the hosts that the guest hands over
	}
	if n.registries == nil {
		n.registries = sync.OnceValue(func() registry.Preset {
			return registry.Learn(ctx, registry.User{
				Home: p.user.home, Paths: p.paths, Pass: toolchain.Variables, CacheDir: p.host.Store.CacheDir(), Scope: p.ownDir,
				Asking: func() {
					if !p.lasting { // whose keeper cannot tell whether a person is watching
						progress("asking your package managers which registries they use")
					}
				},
			})
		})
	}
	if err := p.parseRoutes(); err != nil {
		return err
	}
	usesRegistries := p.walled && n.mode != policy.NetOff && (!p.policy.NoPresets || slices.Contains(p.policy.Allow, registry.Name))
	if usesRegistries {
		n.addRoutes(n.registries().Routes)
	}
	if n.allow, err = n.parseRules("--allow", p.policy.Allow); err != nil {
		return err
	}
	if n.deny, err = n.parseRules("--deny", p.policy.Deny); err != nil {
		return err
	}
	p.sourceDenies()
	if err := cmp.Or(p.findRevealed(), p.findHeaders()); err != nil {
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
	p.addRelayed()
	if !p.walled && len(n.secrets)+len(n.routes) > 0 {
		p.pointAtTrust()
	}
	if p.walled && !p.policy.NoPresets {
		n.allow = append(n.allow, githubDownloadRules()...)
	}
	if usesRegistries {
		p.addRegistries()
	}
	if p.remote != nil {
		return p.addRemote()
	}
	return nil
}

// sourceDenies lets a refusal say which file to edit.
func (p *plan) sourceDenies() {
	if len(p.network.deny) == 0 {
		return
	}
	sources := map[string]string{}
	for _, layer := range p.layers.under {
		layer.Policy = layer.Policy.Only("deny")
		for _, s := range layer.Settings() {
			rules, _ := p.network.parseRules("--deny", []string{s.Value})
			for _, rule := range rules {
				sources[rule.Origin] = filepath.Base(s.From)
			}
		}
	}
	for i, rule := range p.network.deny {
		p.network.deny[i].Source = sources[rule.Origin]
	}
}

// addRoutes leaves those that the user has given.
func (n *network) addRoutes(routes []policy.Route) {
	for _, route := range routes {
		if !n.hasRoute(route.From) {
			n.routes = append(n.routes, route)
		}
	}
}

func (n *network) judge() *policy.Network {
	return policy.NewNetwork(n.mode, n.allow, n.deny, n.routes)
}

// gateRules are all that the gate needs of a plan.
func (p *plan) gateRules() gate.Rules {
	rules := gate.Rules{Network: p.network.judge(), Secrets: p.network.secrets, Headers: p.network.headers, Inspect: p.policy.Inspect, Relays: p.relays()}
	if p.remote != nil {
		p.remote.mediate(&rules, p.network)
	}
	if p.joinServices(&rules); p.agent != nil {
		rules.Network.Telemetry = p.agent.Telemetry
	}
	if p.login != nil {
		rules.Mediators = append(rules.Mediators, p.login.Mediator())
	}
	return rules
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

var errTooManyRules = hint.Wrap(errors.New("there are over "+strconv.Itoa(policy.MaxRules)+" such rules"), "cover several with a wildcard")

func (n *network) parseRules(flag string, texts []string) ([]policy.Rule, error) {
	var rules []policy.Rule
	for _, list := range texts {
		for _, text := range policy.SplitRules(list) {
			more, err := n.parseRule(strings.TrimSpace(text), flag == "--allow")
			if rules = append(rules, more...); err == nil && len(rules) > policy.MaxRules {
				err = errTooManyRules
			}
			if err != nil {
				return nil, fmt.Errorf("%s %.300s: %w", flag, policy.WithoutLogin(text), err)
			}
		}
	}
	return rules, nil
}

func (n *network) parseRule(text string, allows bool) ([]policy.Rule, error) {
	if !strings.HasPrefix(text, "@") {
		rule, err := policy.ParseRule(text)
		if err == nil && allows && !n.routed(rule.Pattern) {
			err = rule.CheckAllowable()
		}
		return []policy.Rule{rule}, err
	}
	rules, err := n.preset(text)
	for i := 0; !allows && i < len(rules); i++ {
		rules[i] = rules[i].Limited("", "") // a deny is of the whole host
	}
	return rules, err
}

func (n *network) routed(pattern policy.Pattern) bool {
	return !pattern.Subdomains && slices.ContainsFunc(n.routes, func(r policy.Route) bool { return pattern.Matches(r.From) })
}
