package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
)

// NetMode says how much of the network a sandbox gets.
type NetMode string

// The values of --net.
const (
	NetOff  NetMode = "off"
	NetList NetMode = "list"
	NetOpen NetMode = "open"
)

// ParseNetMode reads --net. The empty string is the default, NetList.
func ParseNetMode(text string) (NetMode, error) {
	switch mode := NetMode(text); mode {
	case "":
		return NetList, nil
	case NetOff, NetList, NetOpen:
		return mode, nil
	}
	return "", hint.Wrap(fmt.Errorf("unknown network mode %q", text), "--net takes off, list or open")
}

// Rule is a pattern and where it came from.
type Rule struct {
	Pattern
	// Origin names the rule in events: as the user wrote it, or its preset.
	Origin string
	// Mirror marks the user's own registry, which may have a private address.
	Mirror bool
}

// Network judges connections. A judgement costs one lookup for each label of
// the name, however many rules there are.
type Network struct {
	mode        NetMode
	allow, deny ruleIndex
	routes      map[Endpoint]Endpoint
	routedTo    map[Host]Host
}

// NewNetwork indexes the rules. An allow without a port covers 80 and 443; a
// deny without one covers every port.
func NewNetwork(mode NetMode, allow, deny []Rule, routes []Route) *Network {
	n := &Network{mode: mode, allow: ruleIndex{}, deny: ruleIndex{}, routes: map[Endpoint]Endpoint{}, routedTo: map[Host]Host{}}
	for _, rule := range allow {
		if rule.Port != 0 {
			n.allow.add(rule, rule.Port)
			continue
		}
		n.allow.add(rule, 80)
		n.allow.add(rule, 443)
	}
	for _, rule := range deny {
		n.deny.add(rule, rule.Port)
	}
	for _, route := range routes {
		n.routes[route.From], n.routedTo[route.From.Host] = route.To, route.To.Host
	}
	return n
}

// Verdict is the answer for one connection.
type Verdict struct {
	Allowed bool
	Rule    string
	// Reason and Remedy explain a refusal, and name the flag that would lift it.
	Reason, Remedy string
	// Dial is where an allowed connection goes.
	Dial Endpoint
	// AnyAddress is set for routes and mirrors, whose addresses the user chose.
	AnyAddress bool
}

// Judge decides by name alone, so that a refused name is never looked up.
func (n *Network) Judge(to Endpoint) Verdict {
	if n.mode == NetOff {
		return Verdict{Rule: "net off", Reason: "the network is off", Remedy: strings.TrimSpace("--net list " + n.judgeByRules(to).Remedy)}
	}
	return n.judgeByRules(to)
}

func (n *Network) judgeByRules(to Endpoint) Verdict {
	if rule, found := n.deny.find(to); found {
		return denied(rule)
	}
	if target, found := n.routes[to]; found {
		return Verdict{Allowed: true, Rule: "route " + Route{to, target}.String(), Dial: target, AnyAddress: true}
	}
	if rule, found := n.allow.find(to); found {
		return Verdict{Allowed: true, Rule: rule.Origin, Dial: to, AnyAddress: rule.Mirror}
	}
	if n.mode == NetOpen {
		return Verdict{Allowed: true, Rule: "net open", Dial: to}
	}
	remedy := allowFlag(to)
	if target, routed := n.routedTo[to.Host]; routed {
		remedy = RouteFlag(to, target)
	}
	return Verdict{Rule: "default", Reason: "it is not on the list of allowed hosts", Remedy: remedy}
}

// Vet judges one address that an allowed name resolved to. own lists the
// addresses of this machine.
func (n *Network) Vet(allowed Verdict, addr netip.Addr, own []netip.Addr) Verdict {
	addr = addr.Unmap()
	if rule, found := n.deny.find(Endpoint{HostOf(addr), allowed.Dial.Port}); found {
		return denied(rule)
	}
	if allowed.AnyAddress {
		return allowed
	}
	class := AddressClass(addr)
	what := "a " + class + " address"
	if class == "" {
		if !slices.Contains(own, addr) {
			return allowed
		}
		class, what = "own", "an address of this machine"
	}
	return Verdict{
		Rule:   class + " address",
		Reason: fmt.Sprintf("%s is %s", addr, what),
		Remedy: RouteFlag(allowed.Dial, HostOf(addr)),
	}
}

func denied(rule Rule) Verdict {
	return Verdict{Rule: "deny " + rule.Origin, Reason: "a rule denies it", Remedy: "drop --deny " + rule.Origin}
}

func allowFlag(to Endpoint) string {
	if addr, isAddr := to.Host.Addr(); to.Host == Localhost || isAddr && AddressClass(addr) != "" {
		return RouteFlag(to, to.Host)
	}
	if to.Port == 80 || to.Port == 443 {
		return "--allow " + string(to.Host)
	}
	return "--allow " + to.String()
}

type ruleIndex map[Pattern]Rule

func (x ruleIndex) add(rule Rule, port uint16) {
	key := Pattern{rule.Host, rule.Subdomains, port}
	if old, taken := x[key]; !taken || rule.Mirror && !old.Mirror {
		x[key] = rule
	}
}

func (x ruleIndex) find(to Endpoint) (Rule, bool) {
	name, subdomains := string(to.Host), false
	for more := true; more; subdomains = true {
		for _, port := range [...]uint16{to.Port, 0} {
			if rule, found := x[Pattern{Host(name), subdomains, port}]; found {
				return rule, true
			}
		}
		_, name, more = strings.Cut(name, ".")
	}
	return Rule{}, false
}
