package policy

import (
	"cmp"
	"fmt"
	"iter"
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
	NetAsk  NetMode = "ask"
	NetOpen NetMode = "open"
)

// ParseNetMode reads --net. The empty string is the default, NetList.
func ParseNetMode(text string) (NetMode, error) {
	switch mode := NetMode(text); mode {
	case "":
		return NetList, nil
	case NetOff, NetList, NetAsk, NetOpen:
		return mode, nil
	}
	return "", hint.Wrap(fmt.Errorf("unknown network mode %q", text), "--net takes off, list, ask or open")
}

// Network judges connections and requests. A judgement costs one lookup for each label of
// the name and each segment of the path, however many rules there are.
type Network struct {
	// Services are beside the sandbox, and so are reached even with the network off.
	Services []Endpoint
	// Telemetry are hosts that nobody is asked or advised to allow.
	Telemetry []string

	mode                  NetMode
	allow, implied, deny  ruleIndex
	allowPaths, denyPaths map[Pattern]*pathIndex
	routes                map[Endpoint]Endpoint
	routedTo              map[Host]Host
}

// NewNetwork indexes the rules. An allow without a port covers 80 and 443; a
// deny without one covers every port.
func NewNetwork(mode NetMode, allow, deny []Rule, routes []Route) *Network {
	n := &Network{
		mode: mode, allow: ruleIndex{}, implied: ruleIndex{}, deny: ruleIndex{}, allowPaths: map[Pattern]*pathIndex{}, denyPaths: map[Pattern]*pathIndex{},
		routes: map[Endpoint]Endpoint{}, routedTo: map[Host]Host{},
	}
	paths := func(all map[Pattern]*pathIndex, rule Rule, foldCase bool) *pathIndex {
		if all[rule.Pattern] == nil {
			all[rule.Pattern] = &pathIndex{foldCase: foldCase}
		}
		return all[rule.Pattern]
	}
	for _, rule := range allow {
		switch {
		case rule.Path != "":
			paths(n.allowPaths, rule, false).add(rule)
		case rule.Implied:
			n.implied.add(rule)
		default:
			n.allow.add(rule)
		}
	}
	for _, rule := range deny {
		if rule.Path != "" {
			paths(n.denyPaths, rule, true).add(rule)
		} else {
			n.deny.add(rule)
		}
	}
	for _, route := range routes {
		n.routes[route.From], n.routedTo[route.From.Host] = route.To, route.To.Host
	}
	return n
}

// Verdict is the answer for one connection or request.
type Verdict struct {
	Allowed bool
	Rule    string
	// Reason and Remedy explain a refusal, and name the flag that would lift it.
	Reason, Remedy string
	// Wanted is the rule that would lift it, if one would. Ask means that the user should be asked for that.
	Wanted string
	Ask    bool
	// Dial is where an allowed connection goes.
	Dial Endpoint
	// AnyAddress is set for routes and mirrors, whose addresses the user chose.
	AnyAddress bool
	// PerRequest means that each request must be judged too. limited means that it must be on the list.
	PerRequest, limited bool
}

// Judge decides by name alone, so that a refused name is never looked up.
func (n *Network) Judge(to Endpoint) Verdict {
	if _, denied := n.deny.find(to, everyPort); !denied && slices.Contains(n.Services, to) {
		return Verdict{Allowed: true, Rule: "service " + string(to.Host), Dial: to}
	}
	if n.mode == NetOff {
		return Verdict{Rule: "net off", Reason: "the network is off", Remedy: strings.TrimSpace("--net list " + n.judgeByRules(to).Remedy)}
	}
	return n.judgeByRules(to)
}

func (n *Network) judgeByRules(to Endpoint) Verdict {
	if rule, found := n.deny.find(to, everyPort); found {
		return denied(rule)
	}
	v := Verdict{Allowed: true, Dial: to}
	for paths := range matching(n.allowPaths, to, webPorts) {
		v.limited, v.Rule, v.AnyAddress = true, cmp.Or(v.Rule, paths.first.Origin), v.AnyAddress || paths.first.Mirror
	}
	if rule, found := n.allow.find(to, webPorts); found {
		v.limited, v.Rule, v.AnyAddress = false, rule.Origin, v.AnyAddress || rule.Mirror
	} else if rule, found := n.implied.find(to, webPorts); found {
		v.Rule = cmp.Or(v.Rule, rule.Origin) // and even --net open does not lift a secret's request rules
	} else if n.mode == NetOpen {
		v.limited, v.Rule = false, cmp.Or(v.Rule, "net open")
	}
	if target, found := n.routes[to]; found {
		v.Rule, v.Dial, v.AnyAddress = "route "+Route{to, target}.String(), target, true
	}
	if v.Rule == "" {
		return n.unlisted(to)
	}
	v.PerRequest = v.limited
	for range matching(n.denyPaths, to, everyPort) {
		v.PerRequest = true
	}
	return v
}

// TelemetryRule is that of a refusal which is no news to the user.
const TelemetryRule = "telemetry"

func (n *Network) unlisted(to Endpoint) Verdict {
	if slices.Contains(n.Telemetry, string(to.Host)) {
		return Verdict{Rule: TelemetryRule, Reason: "the agent sends its telemetry there, and no rule allows that"}
	}
	v := Verdict{Rule: "default", Reason: "it is not on the list of allowed hosts"}
	if target, routed := n.routedTo[to.Host]; routed {
		v.Remedy = RouteFlag(to, target)
	} else if addr, isAddr := to.Host.Addr(); to.Host == Localhost || isAddr && AddressClass(addr) != "" {
		v.Remedy = RouteFlag(to, to.Host)
	} else {
		n.want(&v, Rule{Pattern: to.pattern()})
	}
	return v
}

func (n *Network) want(v *Verdict, rule Rule) {
	v.Wanted, v.Ask = rule.String(), n.mode == NetAsk
	v.Remedy = "--allow " + hint.ShellWord(v.Wanted)
}

// JudgeRequest decides on one request of a connection.
func (n *Network) JudgeRequest(to Endpoint, r Request) Verdict {
	v := n.Judge(to)
	if !v.PerRequest {
		return v
	}
	var allowed [len(readings{})]string
	for reading := range allowed {
		for paths := range matching(n.denyPaths, to, everyPort) {
			if rule, found := paths.find(r, reading); found {
				return denied(rule)
			}
		}
		for paths := range matching(n.allowPaths, to, webPorts) {
			if rule, found := paths.find(r, reading); found {
				allowed[reading] = cmp.Or(allowed[reading], rule.Origin)
			}
		}
	}
	if !v.limited {
		return v
	}
	if allowed[strict] != "" && allowed[loose] != "" {
		v.Rule = allowed[strict]
		return v
	}
	refused := Verdict{Rule: "default", Reason: "the host is allowed for other requests only"}
	for paths := range matching(n.allowPaths, to, webPorts) {
		if origin := paths.first.Origin; strings.HasPrefix(origin, "@") {
			refused.Rule, refused.Reason = origin, origin+" allows only downloads"
		}
	}
	wanted := Rule{Pattern: to.pattern(), Methods: r.Method, Path: strings.NewReplacer("*", "%2A", ",", "%2C").Replace(r.Path)}
	if len(wanted.Path) > 200 {
		wanted.Path = "/**"
	}
	if read, err := ParseRule(wanted.String()); err != nil || read.Path != wanted.Path {
		wanted = Rule{Pattern: wanted.Pattern}
	}
	n.want(&refused, wanted)
	return refused
}

// Vet judges one address that an allowed name resolved to. own lists the
// addresses of this machine.
func (n *Network) Vet(allowed Verdict, addr netip.Addr, own []netip.Addr) Verdict {
	addr = addr.Unmap()
	if rule, found := n.deny.find(Endpoint{HostOf(addr), allowed.Dial.Port}, everyPort); found {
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
	remedy := "drop --deny " + hint.ShellWord(rule.Origin)
	if rule.Source != "" {
		remedy = "remove that deny at " + rule.Source
	}
	return Verdict{Rule: "deny " + rule.Origin, Reason: "a rule denies it", Remedy: remedy}
}

// pattern is the plainest that allows e.
func (e Endpoint) pattern() Pattern {
	if webPorts(e.Port) {
		return Pattern{Host: e.Host}
	}
	return Pattern{Host: e.Host, Port: e.Port}
}

// What a pattern without a port covers.
func webPorts(port uint16) bool { return port == 80 || port == 443 }
func everyPort(uint16) bool     { return true }

// matching yields the entries whose pattern fits, the most specific first.
func matching[T any](index map[Pattern]T, to Endpoint, unnamed func(uint16) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		name, subdomains := string(to.Host), false
		for more := len(index) > 0; more; subdomains = true {
			for _, port := range [...]uint16{to.Port, 0} {
				if entry, found := index[Pattern{Host(name), subdomains, port}]; found && (port != 0 || unnamed(to.Port)) && !yield(entry) {
					return
				}
			}
			_, name, more = strings.Cut(name, ".")
		}
	}
}

type ruleIndex map[Pattern]Rule

func (x ruleIndex) add(rule Rule) {
	if old, taken := x[rule.Pattern]; !taken || rule.Mirror && !old.Mirror {
		x[rule.Pattern] = rule
	}
}

func (x ruleIndex) find(to Endpoint, unnamed func(uint16) bool) (first Rule, found bool) {
	for rule := range matching(x, to, unnamed) {
		if !found || rule.Mirror && !first.Mirror {
			first, found = rule, true
		}
	}
	return first, found
}
