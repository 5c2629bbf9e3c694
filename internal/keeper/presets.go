package keeper

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/agent"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/registry"
)

const githubDownloads = "@github-downloads"

var githubFileHosts = []string{"codeload.github.com", "raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com"}

// registryQueries are the requests that only read, though they are posted: a git fetch, and npm's audits.
var registryQueries = []string{
	"/**/git-upload-pack", "/**/-/npm/v1/security/advisories/bulk", "/**/-/npm/v1/security/audits", "/**/-/npm/v1/security/audits/quick",
}

// Presets lists the names that a rule may be.
func Presets() []string {
	names := []string{"@ai", registry.Name, githubDownloads}
	for _, provider := range agent.Providers {
		names = append(names, "@"+provider.Name)
	}
	return names
}

func (n *network) preset(name string) (rules []policy.Rule, err error) {
	switch {
	case name == registry.Name:
		return registryRules(n.registries()), nil
	case name == githubDownloads:
		return githubDownloadRules(), nil
	case !slices.Contains(Presets(), name):
		return nil, hint.Wrap(errors.New("there is no such preset"), "the presets are "+strings.Join(Presets(), ", "))
	}
	for _, provider := range agent.Providers {
		if name == "@ai" || name == "@"+provider.Name {
			rules = append(rules, named(name, provider.Hosts)...)
		}
	}
	return rules, nil
}

// named makes rules of hutch's own lists, whose hosts are already canonical.
func named(origin string, hosts []string) []policy.Rule {
	rules := make([]policy.Rule, len(hosts))
	for i, host := range hosts {
		rules[i] = policy.Rule{Pattern: policy.Pattern{Host: policy.Host(host)}, Origin: origin}
	}
	return rules
}

// downloadsOnly limits rules to GET, and to these POSTs.
func downloadsOnly(whole []policy.Rule, queries ...string) (rules []policy.Rule) {
	for _, rule := range whole {
		rule.Download = true
		rules = append(rules, rule.Limited("GET", "/**"))
		for _, path := range queries {
			rules = append(rules, rule.Limited("POST", path))
		}
	}
	return rules
}

func githubDownloadRules() []policy.Rule {
	return append(downloadsOnly(named(githubDownloads, []string{"github.com"}), "/*/*/git-upload-pack"), downloadsOnly(named(githubDownloads, githubFileHosts))...)
}

func registryRules(preset registry.Preset) []policy.Rule {
	rules := slices.Clone(preset.Rules)
	for _, route := range preset.Routes {
		rules = append(rules, policy.Rule{Pattern: policy.Pattern{Host: route.From.Host, Port: route.From.Port}, Origin: registry.Name})
	}
	return downloadsOnly(rules, registryQueries...)
}

func (p *plan) addRegistries() {
	n, preset := &p.network, p.network.registries()
	n.allow, n.secrets = append(n.allow, registryRules(preset)...), append(n.secrets, preset.Secrets...)
	if maps.Copy(p.homeFiles, preset.Files); p.onImage() {
		n.allow = append(n.allow, p.imageMirrors()...)
	}
}
