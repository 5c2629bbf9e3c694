package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const (
	allTraffic = "0.0.0.0/0"
	// A rule of hutch's names one address, so a range is spelt out, if its prefix has at least minBits.
	minBits  = 24
	maxRules = 4096
)

var errTooManyRules = invalid("use *.host for many names", "there are over %d hosts and addresses in the network rules", maxRules)

// egress is what a client has asked of the network.
type egress struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
	Internet *bool    `json:"allow_internet_access,omitempty"`
}

func (e egress) described() any {
	return struct {
		egress
		AllowPublicTraffic bool `json:"allowPublicTraffic"`
	}{egress: egress{AllowOut: e.AllowOut, DenyOut: e.DenyOut}}
}

type networkRequest struct {
	egress
	Rules              headerRules `json:"rules"`
	EgressProxy        any         `json:"egressProxy"`
	DNSServers         []string    `json:"dnsServers"`
	AllowPublicTraffic bool        `json:"allowPublicTraffic"`
	MaskRequestHost    string      `json:"maskRequestHost"`
	HTTPSPorts         []int       `json:"httpsPorts"`
}

func (n networkRequest) check() error {
	switch {
	case n.EgressProxy != nil:
		return unsupported("egressProxy", "the operator can start hutchd with HTTPS_PROXY")
	case len(n.DNSServers) > 0:
		return unsupported("dnsServers", "leave it out: names are looked up outside the sandbox")
	case n.AllowPublicTraffic:
		return unsupported("allowPublicTraffic", "send the trafficAccessToken, or make a preview link")
	case n.MaskRequestHost != "":
		return unsupported("maskRequestHost", "let the application answer to the preview's host name")
	case len(n.HTTPSPorts) > 0:
		return unsupported("httpsPorts", "serve plain HTTP inside")
	}
	return n.Rules.check()
}

func isAll(entry string) bool { return entry == allTraffic || entry == "*" }

func isName(entry string) bool {
	_, err := netip.ParseAddr(strings.Split(entry, "/")[0])
	return err != nil
}

// networkPolicy puts E2B's rules, where an allow wins, as hutch's, where a deny does. So it never has both kinds.
func (s *server) networkPolicy(e egress) (p hutch.Policy, err error) {
	if len(e.AllowOut)+len(e.DenyOut) > maxRules {
		return p, errTooManyRules
	}
	open, shut := s.Rules().Net == policy.NetOpen, is(e.Internet, false) || slices.ContainsFunc(e.DenyOut, isAll)
	// Presets can only be dropped by a new start, and an allow by a live change.
	p = hutch.Policy{Net: string(s.Rules().Net), NoPresets: open}
	switch {
	case slices.ContainsFunc(e.AllowOut, isAll):
	case shut && len(e.AllowOut) > 0:
		p.Net, p.NoPresets = string(policy.NetList), true
		p.Allow, err = rulesOf(e.AllowOut, func(netip.Prefix) bool { return false })
		return p, err
	case shut:
		// An empty list would gain each host that the operator allows later.
		p.Net = string(policy.NetOff)
		return p, nil
	case slices.ContainsFunc(e.AllowOut, isName):
		return p, invalid("add "+allTraffic+" (ALL_TRAFFIC) to denyOut", "allowOut has a domain, which means nothing unless all other traffic is denied")
	default:
		p.Deny, err = rulesOf(e.DenyOut, isRefusedAnyway)
		p.Deny = without(p.Deny, e.AllowOut)
	}
	if open && !s.Rules().Base.NoPresets {
		p.Allow = []string{"@registries"} // for the operator's mirrors
	}
	return p, err
}

// without drops the rules whose address is among the allowed addresses and ranges.
func without(rules, allowed []string) []string {
	for _, entry := range allowed {
		addresses, _ := netip.ParsePrefix(entry)
		rules = slices.DeleteFunc(rules, func(rule string) bool {
			address, _ := netip.ParseAddr(rule)
			return rule == entry || addresses.Contains(address)
		})
	}
	return rules
}

var privateRanges = []string{"10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"}

// isRefusedAnyway is true of what only a route of the operator's can reach.
func isRefusedAnyway(asked netip.Prefix) bool {
	return slices.ContainsFunc(privateRanges, func(text string) bool {
		private := netip.MustParsePrefix(text)
		return private.Bits() <= asked.Bits() && private.Contains(asked.Addr())
	})
}

func rulesOf(entries []string, needless func(netip.Prefix) bool) (rules []string, err error) {
	for _, entry := range entries {
		switch addresses, notRange := netip.ParsePrefix(entry); {
		case notRange != nil:
			pattern, err := policy.ParsePattern(entry)
			if err != nil {
				return nil, invalid("name a host, *.host, host:port, an address or a range", "%.300q cannot be a network rule", entry)
			}
			rules = append(rules, pattern.String())
		case addresses.Bits() < minBits && needless(addresses):
		case !addresses.Addr().Is4() || addresses.Bits() < minBits:
			return nil, unsupported("the range "+entry, fmt.Sprintf("name hosts, IPv4 ranges from /%d to /32, or %s", minBits, allTraffic))
		default:
			for address := addresses.Masked().Addr(); addresses.Contains(address); address = address.Next() {
				rules = append(rules, address.String())
			}
		}
		if len(rules) > maxRules {
			return nil, errTooManyRules
		}
	}
	return rules, nil
}

// narrowed drops the operator's hosts from a sandbox that has asked for a list of its own.
// Request rules and presets stay, since they may be what limits a secret.
func narrowed(whole, asked hutch.Policy) hutch.Policy {
	if asked.Net == string(policy.NetList) && len(asked.Allow) > 0 {
		whole.Allow = slices.DeleteFunc(slices.Clone(whole.Allow), func(rule string) bool {
			_, err := policy.ParsePattern(rule)
			return err == nil && !slices.Contains(asked.Allow, rule)
		})
	}
	return whole
}

// change replaces a sandbox's network rules by those of p, and adds its variables.
func (s *server) change(ctx context.Context, id string, p hutch.Policy) error {
	reset := []string{"net", "allow", "deny", "no-presets"}
	whole, err := s.Rules().Change(ctx, id, p, reset)
	if err != nil {
		return err
	}
	return s.For(ctx).Set(context.WithoutCancel(ctx), id, narrowed(whole, p), hutch.SetOptions{Reset: reset})
}

func (s *server) setNetwork(_ http.ResponseWriter, request *http.Request, b *box, asked networkRequest) error {
	r := b.record()
	r.Egress = asked.egress
	p, err := s.networkPolicy(r.Egress)
	if err = cmp.Or(asked.check(), err); err != nil {
		return err
	}
	if r.State == paused { // a change that takes a new start would wake it
		return hint.Because(hint.Conflict, errors.New("the sandbox is paused"), "connect resumes it")
	}
	if err := s.change(request.Context(), r.ID, p); err != nil {
		return err
	}
	return cmp.Or(s.save(b, r), s.setHeaders(request.Context(), r.ID, asked.Rules))
}
