// Package push lets a sandbox fetch from the project's remote and push some of
// its branches, with a token or an ssh key that stays outside.
//
// It cannot stop a sandbox that has another credential for the same remote.
package push

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
)

const (
	// daemonPort is where git inside speaks its plain protocol to the keeper, which carries it over ssh.
	daemonPort = 9418
	// unnamedHost stands in for an ssh host that is only an address.
	unnamedHost = "remote.hutch.invalid"
)

// Remote is one URL of a repository.
type Remote struct {
	// Scheme is "http", "https" or "ssh". For ssh, At.Port may be 0, and Path need not start with a slash.
	Scheme string
	At     policy.Endpoint
	User   string
	Path   string
	// Pushable is false for a URL that git only fetches from.
	Pushable bool
	// destination is as the URL spells it, which is how ssh's settings and known hosts have it.
	destination string
}

// ParseRemote reads a URL as git does.
func ParseRemote(address string) (r Remote, err error) {
	authority := ""
	if before, path, found := strings.Cut(address, ":"); found && !strings.Contains(before, "/") && !strings.HasPrefix(path, "//") && !strings.HasPrefix(path, ":") {
		r.Scheme, r.Path, authority = "ssh", path, before
		if i := strings.LastIndex(before, "@"); i >= 0 {
			r.User, authority = before[:i], before[i+1:]
		}
	} else if u, err := url.Parse(address); err == nil {
		r.Scheme, r.User, r.Path, authority = u.Scheme, u.User.Username(), strings.TrimSuffix(u.EscapedPath(), "/"), u.Host
		if strings.Contains(r.Scheme, "ssh") {
			r.Scheme, r.Path = "ssh", u.Path
		}
		if r.Scheme == "ssh" && strings.HasPrefix(r.Path, "/~") {
			r.Path = r.Path[1:]
		}
	}
	port, known := map[string]uint16{"http": 80, "https": 443, "ssh": 0}[r.Scheme]
	if r.At, err = policy.ParseEndpoint(authority); err != nil || !known || r.Path == "" || r.Path[0] == '-' || strings.HasPrefix(r.User, "-") || strings.Contains(r.Path, "*") {
		return r, hint.Wrap(errors.New("the project's remote is neither an https nor an ssh URL"), "see `git remote -v`; commits come out without --push, to be pushed from the host")
	}
	r.At.Port, r.destination = cmp.Or(r.At.Port, port), (&url.URL{Host: authority}).Hostname()
	if r.User != "" {
		r.destination = r.User + "@" + r.destination
	}
	return r, nil
}

// inside is the endpoint that git in the sandbox connects to.
func (r Remote) inside() policy.Endpoint {
	if r.Scheme != "ssh" {
		return r.At
	}
	if _, isAddr := r.At.Host.Addr(); isAddr || r.At.Host == policy.Localhost {
		return policy.Endpoint{Host: unnamedHost, Port: daemonPort}
	}
	return policy.Endpoint{Host: r.At.Host, Port: daemonPort}
}

// InsideURL is the one that git in the sandbox must use.
func (r Remote) InsideURL() string {
	if r.Scheme == "ssh" {
		return "git://" + string(r.inside().Host) + r.daemonPath()
	}
	return r.Scheme + "://" + strings.TrimSuffix(r.At.String(), map[string]string{"http": ":80", "https": ":443"}[r.Scheme]) + r.Path
}

func (r Remote) daemonPath() string { return "/" + strings.TrimPrefix(r.Path, "/") }

// Repository returns the segments of its path, without .git.
func (r Remote) Repository() []string {
	return strings.Split(strings.TrimSuffix(strings.Trim(r.Path, "/"), ".git"), "/")
}

// Rules allow what git needs of it, and no more.
func (r Remote) Rules(origin string) []policy.Rule {
	at := r.inside()
	rule := policy.Rule{Pattern: policy.Pattern{Host: at.Host, Port: at.Port}, Origin: origin, Mirror: true}
	if r.Scheme == "ssh" {
		return []policy.Rule{rule}
	}
	var rules []policy.Rule
	for _, suffix := range []string{"", ".git"} {
		path := strings.TrimSuffix(r.Path, ".git") + suffix
		rules = append(rules, rule.Limited("GET", path+"/info/refs"), rule.Limited("POST", path+"/"+fetchService), rule.Limited("POST", path+"/"+pushService))
	}
	return rules
}

// ParsePatterns reads the values of --push into full names of refs.
func ParsePatterns(texts []string) (patterns []string, err error) {
	for _, text := range texts {
		branch := strings.TrimPrefix(text, branchPrefix)
		if strings.HasPrefix(branch, "refs/") || !validRef(branchPrefix+strings.ReplaceAll(branch, "*", "x")) {
			return nil, hint.Wrap(fmt.Errorf("--push: %.80q names no branch", text), "write it like --push 'agent/*'")
		}
		patterns = append(patterns, branchPrefix+branch)
	}
	return patterns, nil
}

// validRef is git-check-ref-format(1), with a limit on the length.
func validRef(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return len(name) <= 1024 && !strings.Contains(name, "..") && !strings.Contains(name, "@{") && !strings.HasSuffix(name, ".") &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) })
}
