package keeper

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// addSecret applies one --secret, which also allows its hosts.
func (p *plan) addSecret(text string) error {
	name, hosts, err := policy.ParseSecret(text)
	if err != nil {
		return err
	}
	if os.Getenv(name) == "" {
		return hint.Wrap(fmt.Errorf("--secret %s: the variable is not set", name), "run `export "+name+"=...` first")
	}
	for _, host := range hosts {
		if err := host.CheckAllowable(); err != nil && !p.network.routed(host) {
			return fmt.Errorf("--secret %s: %w", name, err)
		}
	}
	if hosts == nil {
		i := slices.IndexFunc(agent.Providers, func(provider agent.Provider) bool { return slices.Contains(provider.Keys, name) })
		if i < 0 {
			return hint.Wrap(fmt.Errorf("--secret %s names no host", name), "say where it may be sent: --secret "+name+"@api.example.com")
		}
		if hosts, err = p.providerHosts(agent.Providers[i]); err != nil {
			return err
		}
	}
	for _, host := range hosts {
		p.network.allow = append(p.network.allow, policy.Rule{Pattern: host, Origin: "secret " + name})
	}
	return p.bind(name, hosts)
}

func (p *plan) bind(name string, hosts []policy.Pattern) error {
	n := &p.network
	if i := slices.IndexFunc(n.secrets, func(s secret.Secret) bool { return s.Name == name }); i >= 0 {
		n.secrets[i].Hosts = slices.Concat(n.secrets[i].Hosts, hosts)
		return nil
	}
	bound, err := secret.New(p.ownDir, name, os.Getenv(name), hosts)
	if err == nil {
		n.secrets, p.env[name] = append(n.secrets, bound), bound.StandIn
	}
	return err
}

// addAgent turns the keys of the agent's providers into stand-ins, and allows its hosts.
func (p *plan) addAgent() error {
	origin := "agent " + p.agent.Name
	rules := named(origin, p.agent.Hosts)
	for _, provider := range p.agent.Providers(os.Getenv) {
		hosts, err := p.providerHosts(provider)
		if err != nil {
			return err
		}
		for _, host := range hosts {
			rules = append(rules, policy.Rule{Pattern: host, Origin: origin})
		}
		for _, key := range provider.Keys {
			if os.Getenv(key) == "" || p.network.hasSecret(key) || p.setByUser(key) {
				continue
			}
			if err := p.bind(key, hosts); err != nil {
				return err
			}
		}
	}
	if !p.policy.NoPresets {
		p.network.allow = append(p.network.allow, rules...)
	}
	return nil
}

// providerHosts returns where a provider's key may go. If the user's environment
// names another base URL, that variable goes inside, and the key goes only there.
func (p *plan) providerHosts(provider agent.Provider) ([]policy.Pattern, error) {
	var hosts []policy.Pattern
	for _, variable := range provider.BaseURLs {
		text := os.Getenv(variable)
		for _, entry := range p.policy.Env {
			if value, found := strings.CutPrefix(entry, variable+"="); found {
				text = value
			}
		}
		if text == "" {
			continue
		}
		base, err := url.Parse(text)
		var at policy.Endpoint
		if err == nil {
			at, err = policy.ParseEndpoint(base.Host)
		}
		if err != nil || base.User != nil {
			return nil, hint.Wrap(fmt.Errorf("%s is not a plain URL", variable), "write it like https://llm.example.com, with no password, or unset it")
		}
		host := policy.Pattern{Host: at.Host, Port: at.Port}
		p.env[variable], hosts = text, append(hosts, host)
		if err := host.CheckAllowable(); err != nil && !p.network.routed(host) {
			p.notices = append(p.notices, fmt.Sprintf("%s is out of the sandbox's reach: %s", variable, strings.Join(hint.Of(err), "; ")))
		}
	}
	if hosts != nil {
		return hosts, nil
	}
	for _, rule := range named("", provider.Hosts) {
		hosts = append(hosts, rule.Pattern)
	}
	return hosts, nil
}
