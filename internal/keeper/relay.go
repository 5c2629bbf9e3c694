package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/registry"
	"github.com/hutch/hutch/internal/relay"
	"github.com/hutch/hutch/internal/secret"
)

// A server puts these variables in a sandbox's policy, which is all that its keeper knows of the model gateway.
// Whoever sets them otherwise gains nothing, since the relay checks the key.
const (
	VirtualKeyVariable = "HUTCH_VIRTUAL_KEY"
	// StylesVariable lists, with commas, the styles that the gateway answers.
	StylesVariable = "HUTCH_MODELS"
)

// RelayGreeting starts each connection to a relay. The sandbox's name follows, and a newline.
const RelayGreeting = "hutch-relay/1 "

const relayOrigin = "model gateway"

func styleEndpoint(style agent.Style) policy.Endpoint {
	return policy.Endpoint{Host: policy.Host(style.Host()), Port: 443}
}

// addRelayed has the gateway answer for those providers that the sandbox has no credential of its own for.
func (p *plan) addRelayed() {
	if !p.lasting || !p.walled {
		return
	}
	var key, styles string
	for _, entry := range p.policy.Env {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case VirtualKeyVariable:
			key = value
		case StylesVariable:
			styles = value
		}
	}
	n := &p.network
	for _, style := range agent.Styles() {
		if key == "" || !slices.Contains(strings.Split(styles, ","), style.Name) || p.hasOwnCredential(style) {
			continue
		}
		at := styleEndpoint(style)
		n.relayed = append(n.relayed, style)
		n.allow = append(n.allow, policy.Rule{Pattern: policy.Pattern{Host: at.Host, Port: at.Port}, Origin: relayOrigin, Implied: true})
		n.routes = slices.DeleteFunc(n.routes, func(r policy.Route) bool { return r.From == at }) // it is the relay's to follow
		for _, name := range style.Variables {
			p.env[name] = key
		}
	}
}

func (p *plan) hasOwnCredential(style agent.Style) bool {
	n, at := &p.network, styleEndpoint(style)
	return slices.ContainsFunc(style.Provider.Keys, func(key string) bool { return n.hasSecret(key) || p.setByUser(key) || p.reveals(key) }) ||
		slices.ContainsFunc(n.secrets, func(s secret.Secret) bool { return s.BoundTo(at) }) || secret.HeadersFor(n.headers, at) != nil ||
		p.loginPlace() != nil && p.agent.Provider == style.Provider.Name
}

func (p *plan) relays() map[policy.Endpoint]gate.Relay {
	if len(p.network.relayed) == 0 {
		return nil
	}
	relays := map[policy.Endpoint]gate.Relay{}
	for _, style := range p.network.relayed {
		relays[styleEndpoint(style)] = p.dialRelay
	}
	return relays
}

func (p *plan) dialRelay() (relay.Conn, error) {
	conn, err := p.host.Store.Relay().Dial()
	if err == nil {
		if _, err = fmt.Fprint(conn, RelayGreeting, p.name, "\n"); err == nil {
			return conn, nil
		}
		conn.Close()
	}
	return nil, errors.New("the model gateway does not answer; try again once hutchd runs")
}

func (p *plan) explainRelayed(e *Explanation) {
	for _, style := range p.network.relayed {
		for _, name := range style.Variables {
			e.Secrets = append(e.Secrets, Grant{name, "a virtual key, which only the model gateway takes, and only from this sandbox"})
		}
	}
}

// RelayClient returns what a relay reaches providers with. It has the routes, roots and denies of the operator's policy and
// config.toml, and where those narrow the network, their allows. The providers' own hosts need none.
func RelayClient(host Host, operators policy.Policy, mode policy.NetMode) (*gate.Client, error) {
	operators.Workspace = string(policy.Private)
	under, layersErr := host.readLayers(operators)
	user, userErr := currentAccount()
	tainted, taintErr := host.Store.Written()
	if err := cmp.Or(layersErr, userErr, taintErr); err != nil {
		return nil, err
	}
	p := &plan{host: host, layers: under, user: user}
	p.ask(operators)
	n := &p.network
	p.paths.Tainted, n.mode, n.registries = tainted, mode, func() registry.Preset { return registry.Preset{} }
	if err := cmp.Or(p.planTrust(), p.parseRoutes()); err != nil {
		return nil, err
	}
	allow, allowErr := n.parseRules("--allow", p.policy.Allow)
	deny, denyErr := n.parseRules("--deny", p.policy.Deny)
	for _, style := range agent.Styles() {
		allow = append(allow, named(relayOrigin, []string{style.Host()})...)
	}
	n.allow, n.deny = allow, deny
	return gate.NewClient(n.judge(), gate.Config{ExtraRoots: p.upstreamRoots}), cmp.Or(allowErr, denyErr)
}
