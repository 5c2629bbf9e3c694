package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/vault"
)

// addSecret applies one --secret, which also allows its hosts.
func (p *plan) addSecret(text string) error {
	name, hosts, err := policy.ParseSecret(text)
	if err != nil {
		return err
	}
	entry, err := p.requireSecret("--secret", name)
	switch {
	case errors.Is(err, errNoSecret) && p.revises && p.standIns[name] != "":
		return nil
	case err != nil:
		return err
	case entry.File != "":
		return hint.Wrap(fmt.Errorf("--secret %s: it is a file, for which nothing can stand in", name), "--reveal "+name+" puts the real one inside")
	case p.reveals(name):
		return hint.Wrap(fmt.Errorf("--secret and --reveal both name %s", name), "drop --reveal to keep the real value outside")
	case hosts == nil:
		hosts = storedHosts(entry)
	}
	for _, host := range hosts {
		if stored := storedHosts(entry); stored != nil && !slices.ContainsFunc(stored, func(own policy.Pattern) bool { return own.Covers(host) }) {
			return hint.Wrap(fmt.Errorf("--secret %s: the vault lets it go only to %s, not to %s", name, joinHosts(stored), host), "store it again with a --host for each")
		}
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
		p.network.allow = append(p.network.allow, policy.Rule{Pattern: host, Origin: "secret " + name, Implied: true})
	}
	return p.bind(name, entry.Value, hosts)
}

func (p *plan) vault() vault.Vault { return vault.Vault{Store: p.host.Store} }

func (p *plan) ownScopes() (scopes []vault.Scope) {
	if p.lender != "" {
		scopes = append(scopes, vault.Sandbox(p.host.Store, p.lender))
	} else if p.named {
		scopes = append(scopes, vault.Sandbox(p.host.Store, p.name))
	}
	if Visits(p.backendName) {
		scopes = append(scopes, vault.Container(p.host.Store, p.argument))
	}
	if p.project != "" {
		scopes = append(scopes, vault.Project(p.host.Store, p.project))
	}
	return scopes
}

// findSecret looks in the narrowest scope of the vault first. The Value is "" if there is none.
func (p *plan) findSecret(name string) (vault.Entry, error) {
	if value, given := p.host.Fixtures[name]; given {
		return vault.Entry{Name: name, Value: value}, nil
	}
	entry, err := p.vault().Get(name, append(p.ownScopes(), vault.User(p.host.Store))...)
	if entry.Value == "" && p.borrowsFromUser() {
		entry.Value = os.Getenv(name)
	}
	return entry, err
}

// borrowsFromUser reports whether this process's variables, and the host's logins, may serve.
func (p *plan) borrowsFromUser() bool { return !p.lasting && p.lender == "" }

// findHeaders looks in the sandbox's own scope alone.
func (p *plan) findHeaders() error {
	if !p.lasting || !p.named {
		return nil
	}
	entry, err := p.vault().Get(secret.HeadersEntry, vault.Sandbox(p.host.Store, p.name))
	if err == nil {
		p.network.headers, err = secret.ParseHeaders(entry.Value)
	}
	return err
}

var errNoSecret = errors.New("it is not in the vault")

func (p *plan) requireSecret(flag, name string) (vault.Entry, error) {
	entry, err := p.findSecret(name)
	switch {
	case err != nil || entry.Value != "":
		return entry, err
	case p.lasting:
		return entry, hint.Wrap(fmt.Errorf("%s %s: %w, and a lasting sandbox takes none from the environment", flag, name, errNoSecret),
			fmt.Sprintf("run `hutch secret set %s --scope %s` first", name, hint.ShellWord("sandbox:"+p.name)))
	}
	return entry, hint.Wrap(fmt.Errorf("%s %s: %w, and the variable is not set", flag, name, errNoSecret), "run `export "+name+"=...` or `hutch secret set "+name+"` first")
}

func storedHosts(entry vault.Entry) (hosts []policy.Pattern) {
	for _, text := range entry.Hosts {
		host, _ := policy.ParsePattern(text) // one that is not valid matches nothing
		hosts = append(hosts, host)
	}
	return hosts
}

func (p *plan) bind(name, value string, hosts []policy.Pattern) error {
	n := &p.network
	if i := slices.IndexFunc(n.secrets, func(s secret.Secret) bool { return s.Name == name }); i >= 0 {
		n.secrets[i].Hosts = slices.Concat(n.secrets[i].Hosts, hosts)
		return nil
	}
	bound, err := secret.New(p.ownDir, name, value, hosts)
	if err == nil {
		bound.StandIn = cmp.Or(p.standIns[name], bound.StandIn)
		p.standIns[name] = bound.StandIn
		n.secrets, p.env[name] = append(n.secrets, bound), bound.StandIn
	}
	return err
}

// addAgent turns the keys of the agent's providers into stand-ins, and allows its hosts.
func (p *plan) addAgent() error {
	origin := "agent " + p.agent.Name
	rules := named(origin, p.agent.Hosts)
	// A vault that cannot be read counts as having the key, so that the error is met below.
	lookUp := func(name string) string {
		if entry, err := p.findSecret(name); err == nil {
			return entry.Value
		}
		return name
	}
	for _, provider := range p.agent.Providers(lookUp) {
		hosts, err := p.providerHosts(provider)
		if err != nil {
			return err
		}
		for _, host := range hosts {
			rules = append(rules, policy.Rule{Pattern: host, Origin: origin})
		}
		for _, key := range provider.Keys {
			if p.network.hasSecret(key) || p.setByUser(key) || p.reveals(key) {
				continue
			}
			entry, err := p.findSecret(key)
			bound := storedHosts(entry)
			if bound == nil {
				bound = hosts
			}
			if err == nil && entry.Value != "" && entry.File == "" {
				err = p.bind(key, entry.Value, bound)
			}
			if err != nil {
				return err
			}
		}
	}
	if !p.policy.NoPresets {
		p.network.allow = append(p.network.allow, rules...)
	}
	return nil
}

func (p *plan) agentHasKey() bool {
	if p.loginPlace() != nil {
		return true
	}
	return slices.ContainsFunc(agent.Providers, func(provider agent.Provider) bool {
		return slices.ContainsFunc(provider.Keys, func(key string) bool { return p.env[key] != "" })
	})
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
