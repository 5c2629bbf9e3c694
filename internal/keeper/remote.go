package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/git"
	"github.com/hutch/hutch/internal/github"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/push"
	"github.com/hutch/hutch/internal/secret"
)

const (
	pushOrigin   = "the project's remote"
	githubOrigin = "--github"
)

// remote is the project's, for a sandbox with --push or --github.
type remote struct {
	guard *push.Guard
	// github is nil without --github.
	github *github.Access
	// hosts are the remote's own, which ssh's stand-in may not show.
	hosts []policy.Host
}

func (p *plan) planRemote(ctx context.Context) (err error) {
	if len(p.policy.Push) == 0 && p.policy.GitHub == "" {
		return nil
	}
	if len(p.remotes) == 0 && len(p.asked.Push) == 0 && p.asked.GitHub == "" {
		return nil // a file may be for projects that have one too
	}
	if len(p.remotes) == 0 {
		return hint.Wrap(errors.New("--push and --github need a project that has a git remote"), "add one named origin, with `git remote add origin URL`")
	}
	if !p.untouched && !slices.Equal(p.remotes, p.known.Remotes) {
		return hint.Because(hint.Untrusted, fmt.Errorf("the project's remote is now %s, and a sandbox could have made it so", p.remotes[len(p.remotes)-1]), "if that is right, run `hutch trust` in the project")
	}
	if err := p.checkHostSettings(ctx, false); err != nil {
		return err
	}
	logins := &hostLogins{plan: p}
	guard := &push.Guard{Limit: p.work.Limit, Store: p.host.Store, Login: logins.git, SSH: logins.ssh, OpenGit: p.openPushGit}
	if guard.Patterns, err = push.ParsePatterns(p.policy.Push); err != nil {
		return err
	}
	p.remote = &remote{guard: guard}
	var rewrites []string
	// The one for pushing first, in case the two are spellings of one.
	for i, address := range slices.Backward(p.remotes) {
		r, err := push.ParseRemote(logins.rewritten(ctx, address))
		if err != nil {
			return err
		}
		r.Pushable = i == len(p.remotes)-1
		guard.Remotes, p.remote.hosts = append(guard.Remotes, r), append(p.remote.hosts, r.At.Host)
		if inside := r.InsideURL(); inside != strings.TrimSuffix(address, "/") {
			n := len(rewrites) / 2
			rewrites = append(rewrites, fmt.Sprintf("GIT_CONFIG_KEY_%d=url.%s.insteadOf", n, inside), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", n, address))
		}
	}
	if p.set(rewrites...); len(rewrites) > 0 {
		p.env["GIT_CONFIG_COUNT"] = strconv.Itoa(len(rewrites) / 2)
	}
	if p.policy.GitHub == "" {
		return nil
	}
	return p.planGitHub(guard.Remotes[0], logins)
}

func (p *plan) planGitHub(r push.Remote, logins *hostLogins) error {
	host, path := policy.Host(strings.TrimPrefix(string(r.At.Host), "ssh.")), r.Repository()
	if len(path) != 2 || !strings.Contains(string(host), ".") {
		return hint.Wrap(errors.New("--github needs a remote like github.com/OWNER/NAME"), "name the host in full in the remote's URL")
	}
	p.remote.github = &github.Access{
		Host: host, Owner: path[0], Name: path[1], PullRequests: p.policy.GitHub == "pr", StandIn: secret.StandIn(p.ownDir, githubOrigin, "gho_"),
		Token: func(ctx context.Context) (string, error) { return logins.gh(ctx, host) },
	}
	p.set(p.remote.github.Env()...)
	return nil
}

// ghVariables are where gh looks for its login.
var ghVariables = []string{"GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"}

// sets reports whether a variable is for --github to fill. r may be nil.
func (r *remote) sets(name string) bool {
	return r != nil && r.github != nil && slices.Contains(ghVariables, name)
}

func (p *plan) addRemote() error {
	n := &p.network
	denies := policy.NewNetwork(policy.NetOpen, nil, n.deny, nil)
	for _, r := range p.remote.guard.Remotes {
		if r.Scheme == "ssh" && !denies.Judge(policy.Endpoint{Host: r.At.Host, Port: cmp.Or(r.At.Port, 22)}).Allowed {
			continue
		}
		if n.allow = append(n.allow, r.Rules(pushOrigin)...); r.Scheme != "ssh" && r.At.Host == policy.Localhost {
			n.addRoutes([]policy.Route{{From: r.At, To: r.At}})
		}
	}
	if p.remote.github == nil {
		return nil
	}
	n.allow = append(n.allow, p.remote.github.Rules(githubOrigin)...)
	if i := slices.IndexFunc(n.secrets, func(s secret.Secret) bool { return p.remote.sets(s.Name) }); i >= 0 {
		return hint.Wrap(fmt.Errorf("--github and --secret both set %s", n.secrets[i].Name), "drop --secret: --github uses that value too, for this repository alone")
	}
	return nil
}

func (r *remote) mediate(rules *gate.Rules, n network) {
	rules.Mediators, rules.Services = append(rules.Mediators, r.guard.Mediator()), r.guard.Services()
	if r.github == nil {
		return
	}
	// Without the routes, which say only where the host is.
	n.routes, n.allow = nil, slices.DeleteFunc(slices.Clone(n.allow), func(rule policy.Rule) bool { return rule.Origin == githubOrigin })
	access, others := *r.github, n.judge()
	access.Otherwise = func(to policy.Endpoint, request policy.Request) bool { return others.JudgeRequest(to, request).Allowed }
	rules.Mediators = append(rules.Mediators, access.Mediator())
}

// openPushGit has a room of its own, since the pack is the sandbox's.
func (p *plan) openPushGit(ctx context.Context, dir string) (git.Git, func(), error) {
	const inside = link.GuestDir + "/push"
	mounts, alternates := p.work.Pairs[0].Lend()
	room, err := p.host.openRoom(ctx, append(mounts, backend.Mount{Kind: backend.Private, Source: dir, Target: inside, Writable: true}), []string{p.project})
	if err != nil {
		return git.Git{}, nil, err
	}
	return git.Git{Runner: room, Env: []string{"GIT_DIR=" + inside, "GIT_ALTERNATE_OBJECT_DIRECTORIES=" + alternates}}, room.Close, nil
}

// remedyFor replaces that of a refused ssh connection to the project's remote, since no key is inside.
func (p *plan) remedyFor(d gate.Decision) string {
	for _, address := range p.remotes {
		if r, err := push.ParseRemote(address); err == nil && r.Scheme == "ssh" && d.Rule == "default" && d.To == (policy.Endpoint{Host: r.At.Host, Port: cmp.Or(r.At.Port, 22)}) {
			return "--push 'agent/*', with which git can fetch and push"
		}
	}
	return d.Remedy
}
