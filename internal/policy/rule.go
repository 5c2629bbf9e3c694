package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/hutch/hutch/internal/hint"
)

const ruleForms = "write a rule as host, *.host, host:port, 'GET host/path/**' or @preset"

// Pattern matches one host, or every name beneath it.
type Pattern struct {
	Host       Host
	Subdomains bool
	Port       uint16 // 0 when none was named
}

// ParsePattern reads host, *.host, or either with a port.
func ParsePattern(text string) (Pattern, error) {
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		host, _, _ := strings.Cut(rest, "/")
		host = host[strings.LastIndex(host, "@")+1:]
		return Pattern{}, hint.Wrap(errors.New("a URL where a host belongs"), "name the host alone: "+host+"; or, in a rule, some of its paths: "+host+"/docs/**")
	}
	if strings.ContainsAny(text, "/ ") {
		return Pattern{}, hint.Wrap(errors.New("only a host belongs here, without a method or a path"), "limit it with a rule, like --allow 'GET host/path/**'")
	}
	if text == "*" {
		return Pattern{}, hint.Wrap(errors.New("a wildcard needs a domain"), "--net open allows any public host, and --net off none")
	}
	rest, subdomains := strings.CutPrefix(text, "*.")
	endpoint, err := ParseEndpoint(rest)
	if err != nil {
		return Pattern{}, hint.Wrap(err, ruleForms)
	}
	if _, isAddr := endpoint.Host.Addr(); isAddr && subdomains {
		return Pattern{}, hint.Wrap(errors.New("an IP address has no subdomains"), ruleForms)
	}
	return Pattern{endpoint.Host, subdomains, endpoint.Port}, nil
}

func (p Pattern) String() string {
	text := string(p.Host)
	if p.Port != 0 {
		text = Endpoint{p.Host, p.Port}.String()
	}
	if p.Subdomains {
		return "*." + text
	}
	return text
}

// Matches reports whether to fits p. A pattern without a port fits every port.
func (p Pattern) Matches(to Endpoint) bool {
	if p.Port != 0 && p.Port != to.Port {
		return false
	}
	if p.Subdomains {
		return strings.HasSuffix(string(to.Host), "."+string(p.Host))
	}
	return to.Host == p.Host
}

// Covers reports whether all that fits other fits p.
func (p Pattern) Covers(other Pattern) bool {
	if other.Subdomains {
		other.Host = "*." + other.Host
	}
	return p.Matches(Endpoint{other.Host, other.Port})
}

// CheckAllowable refuses a pattern that is too wide to mean anything, or that
// could never let a connection through.
func (p Pattern) CheckAllowable() error {
	if shared, icann := p.spansOwners(); shared && (icann || !strings.Contains(string(p.Host), ".")) {
		return hint.Wrap(fmt.Errorf("anyone can register a name under .%s", p.Host),
			"name a domain, like *.example.com, or use --net open")
	}
	addr, isAddr := p.Host.Addr()
	if p.Host == Localhost || isAddr && AddressClass(addr) != "" {
		return hint.Wrap(errors.New("only a route reaches this machine or a private network"),
			"use "+RouteFlag(Endpoint{p.Host, cmp.Or(p.Port, 80)}, p.Host))
	}
	if isAddr && addr.Is6() {
		return hint.Wrap(errors.New("a sandbox reaches IPv6 hosts by name only"),
			"allow its name, or give it one with --route NAME:PORT=["+addr.String()+"]:PORT")
	}
	return nil
}

// CheckOneOwner refuses a wildcard whose names belong to strangers, as those
// under github.io do.
func (p Pattern) CheckOneOwner() error {
	if shared, _ := p.spansOwners(); shared {
		return hint.Wrap(fmt.Errorf("the names under %s have many owners", p.Host), "name the one host that should get the secret")
	}
	return nil
}

// spansOwners reports whether p is a wildcard over a public suffix. It asks about
// a name beneath p, since the list has wildcards of its own, such as *.sch.uk.
func (p Pattern) spansOwners() (shared, icann bool) {
	if !p.Subdomains {
		return false, false
	}
	suffix, icann := publicsuffix.PublicSuffix("_." + string(p.Host))
	return len(suffix) >= len(p.Host), icann
}

// Route sends connections for one name and port to an address of the user's choice.
type Route struct{ From, To Endpoint }

// ParseRoute reads NAME:PORT=ADDR:PORT.
func ParseRoute(text string) (Route, error) {
	const form = "write it as NAME:PORT=ADDR:PORT, like --route localhost:5432=127.0.0.1:5432"
	left, right, found := strings.Cut(text, "=")
	if !found {
		return Route{}, hint.Wrap(errors.New("there is no = in it"), form)
	}
	from, err := ParseEndpoint(left)
	if err != nil {
		return Route{}, hint.Wrap(err, form)
	}
	to, err := ParseEndpoint(right)
	if err != nil {
		return Route{}, hint.Wrap(err, form)
	}
	if from.Port == 0 || to.Port == 0 {
		return Route{}, hint.Wrap(errors.New("both sides need a port"), form)
	}
	if addr, isAddr := from.Host.Addr(); isAddr && (addr.Is6() || addr.IsLoopback()) {
		return Route{}, hint.Wrap(fmt.Errorf("%s cannot be routed: use a name, localhost or an IPv4 address", addr), form)
	}
	return Route{from, to}, nil
}

func (r Route) String() string { return r.From.String() + "=" + r.To.String() }

// RouteFlag spells the flag that sends from to the same port on target.
func RouteFlag(from Endpoint, target Host) string {
	return "--route " + Route{from, Endpoint{target, from.Port}}.String()
}
