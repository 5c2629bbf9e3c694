package keeper

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
)

// sampleOf returns an endpoint that a rule covers.
func sampleOf(rule policy.Rule) policy.Endpoint {
	sample := policy.Endpoint{Host: rule.Host, Port: cmp.Or(rule.Port, 443)}
	if rule.Subdomains {
		sample.Host = "any." + sample.Host
	}
	return sample
}

func (p *plan) explainNetwork(e *Explanation) {
	n, listed := &p.network, map[Grant]bool{}
	list := func(into *[]Grant, what, why string) {
		if !listed[Grant{what, why}] {
			listed[Grant{what, why}], *into = true, append(*into, Grant{what, why})
		}
	}
	for _, rule := range n.deny {
		list(&e.Denied, rule.String(), ruleSource(rule, "--deny"))
	}
	if n.mode == policy.NetOff {
		return
	}
	judge := n.judge()
	if n.mode == policy.NetOpen {
		list(&e.Reachable, "any public host", "--net open")
	}
	for _, route := range n.routes {
		if judge.Judge(route.From).Allowed {
			list(&e.Reachable, route.From.String(), "routed to "+route.To.String())
		}
	}
	for _, rule := range n.allow {
		switch verdict := judge.Judge(sampleOf(rule)); {
		case !verdict.Allowed, rule.Implied && (verdict.PerRequest || rule.Host == policy.Localhost):
		case rule.Origin == pushOrigin:
			list(&e.Reachable, string(rule.Host), pushOrigin+", for git alone")
		case rule.Origin == githubOrigin:
			list(&e.Reachable, string(rule.Host), githubOrigin+" "+p.policy.GitHub)
		case rule.Path != "" && strings.HasPrefix(rule.Origin, "@"):
			list(&e.Reachable, rule.Pattern.String(), rule.Origin+", downloads only")
		default:
			list(&e.Reachable, rule.String(), ruleSource(rule, "--allow"))
		}
	}
	if len(e.Reachable) > 0 {
		e.NotEnforced = append(e.NotEnforced, "a host that is allowed whole can be uploaded to, and even a download's URL can carry data to its host")
	}
	if os.Getenv("HTTPS_PROXY")+os.Getenv("https_proxy")+os.Getenv("HTTP_PROXY")+os.Getenv("http_proxy") != "" {
		e.NotEnforced = append(e.NotEnforced, "your proxy resolves names itself, so it decides whether one may lead to a private address")
	}
}

func ruleSource(rule policy.Rule, flag string) string {
	if rule.Origin == rule.String() {
		return flag
	}
	return rule.Origin
}

func joinHosts(hosts []policy.Pattern) string {
	var names []string
	for _, host := range hosts {
		names = append(names, host.String())
	}
	return strings.Join(names, ", ")
}

func (p *plan) explainSecrets(e *Explanation) {
	for _, s := range p.network.secrets {
		e.Secrets = append(e.Secrets, Grant{s.Name, "a stand-in for " + joinHosts(s.Hosts)})
	}
	for _, h := range p.network.headers {
		for _, name := range slices.Sorted(maps.Keys(maps.Collect(h.All))) {
			e.Secrets = append(e.Secrets, Grant{"header " + name, "stays outside; set on HTTPS requests to " + h.Host.String()})
		}
	}
	if place := p.loginPlace(); place != nil {
		e.Secrets = append(e.Secrets, Grant{p.login.Name, fmt.Sprintf("a stand-in for %s, from %s", joinHosts(p.login.Hosts()), place)})
	}
	for _, entry := range p.revealed {
		e.Secrets = append(e.Secrets, Grant{entry.Name, "revealed: the real value is in " + cmp.Or(entry.File, "the variable")})
	}
	if len(p.revealed) > 0 {
		e.NotEnforced = append(e.NotEnforced, "a program can read, keep and send what is revealed to it: masking hides only its usual spellings in output and logs")
	}
	if p.remote == nil {
		return
	}
	may := "fetch"
	if len(p.policy.Push) > 0 {
		may += ", and push " + hint.List(p.policy.Push) + " without force,"
	}
	e.Secrets = append(e.Secrets, Grant{"git's login", fmt.Sprintf("stays outside; git may %s at %s", may, p.remotes[len(p.remotes)-1])})
	if access := p.remote.github; access != nil {
		may = map[bool]string{false: "read", true: "read, open and comment on pull requests in"}[access.PullRequests]
		e.Secrets = append(e.Secrets, Grant{"gh's login", fmt.Sprintf("a stand-in; gh may %s %s/%s", may, access.Owner, access.Name)})
	}
	for _, grant := range p.waysRoundPush() {
		e.NotEnforced = append(e.NotEnforced, grant+" could get round --push")
	}
}

// loginFiles, in the home, can hold a credential for a git host.
var loginFiles = []string{".ssh", ".git-credentials", ".netrc", ".gitconfig", ".config/git", ".config/gh", ".config/glab-cli"}

func (p *plan) waysRoundPush() (grants []string) {
	// A host's API is usually beneath it, as api.github.com is.
	nearRemote := func(pattern policy.Pattern) bool {
		return slices.ContainsFunc(p.remote.hosts, func(host policy.Host) bool {
			return strings.HasSuffix("."+string(pattern.Host), "."+string(host)) || pattern.Subdomains && strings.HasSuffix(string(host), "."+string(pattern.Host))
		})
	}
	for _, s := range p.network.secrets {
		if slices.ContainsFunc(s.Hosts, nearRemote) {
			grants = append(grants, "the secret "+s.Name+", which also goes to the remote's host,")
		}
	}
	for _, entry := range p.revealed {
		grants = append(grants, "--reveal "+entry.Name+", if it is a credential for the remote,")
	}
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		if secret.NameSuggestsCredential(name) && p.env[name] != p.wallEnv[name] && !p.network.hasSecret(name) && !p.reveals(name) {
			grants = append(grants, "the variable "+name+", if it is a credential for the remote,")
		}
	}
	for _, m := range p.view.mounts {
		info, err := os.Stat(m.Source)
		if m.Kind == backend.Shared && err == nil && (info.Mode()&os.ModeSocket != 0 || filepath.Base(m.Source) == ".git" || slices.ContainsFunc(loginFiles, func(name string) bool {
			path := filepath.Join(p.user.realHome, name)
			return hostpath.Within(m.Source, path) || hostpath.Within(path, m.Source)
		})) {
			grants = append(grants, "sharing "+m.Source)
		}
	}
	if slices.Contains(p.view.granted, filepath.Join(p.project, ".git")) {
		grants = append(grants, "sharing .git, whose settings may hold a login,")
	}
	for _, rule := range p.network.allow {
		if !rule.Implied && rule.Origin == rule.String() && rule.Methods != "GET" && nearRemote(rule.Pattern) {
			grants = append(grants, "with a credential that the sandbox finds, --allow "+hint.ShellWord(rule.Origin))
		}
	}
	if p.network.mode == policy.NetOpen {
		grants = append(grants, "with a credential that the sandbox finds, --net open")
	}
	return slices.Compact(grants)
}
