package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch/internal/github"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/push"
)

const (
	helperTimeout = 30 * time.Second
	// helperMemory keeps a sandbox from having the user's helpers run for each request.
	helperMemory = 30 * time.Second
	gitToken     = "GIT_TOKEN"
)

// hostLogins gets the user's credentials from their own programs, when a request needs them.
type hostLogins struct {
	plan *plan

	mu      sync.Mutex
	answers map[string]helperAnswer
}

type helperAnswer struct {
	text string
	at   time.Time
}

// hostCommand is a program of the user's that no sandbox can have written. It has no terminal, and sees no project.
func (h Host) hostCommand(ctx context.Context, name string, args ...string) (*exec.Cmd, error) {
	written, err := h.Store.Written()
	if err != nil {
		return nil, err
	}
	paths := hostpath.Resolver{Tainted: written}
	search := paths.SearchPath(os.Getenv("PATH"))
	program := paths.Program(search, name)
	if filepath.IsAbs(name) {
		program = paths.Program([]string{"/"}, name)
	}
	if program == "" {
		return nil, fmt.Errorf("%s is not on the host's PATH", name)
	}
	command := exec.CommandContext(ctx, program, args...)
	command.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "GIT_CONFIG") && !strings.HasPrefix(entry, "GIT_SSH")
	})
	command.Env = append(command.Env, "PATH="+strings.Join(search, ":"), "PWD=/")
	command.Dir, command.WaitDelay = "/", time.Second
	ownSession(command)
	return command, nil
}

// ask returns what a program prints, or "" if it fails.
func (l *hostLogins) ask(ctx context.Context, input, name string, args ...string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := fmt.Sprint(input, name, args)
	if last := l.answers[key]; time.Since(last.at) < helperMemory {
		return last.text
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), helperTimeout)
	defer cancel()
	var out []byte
	if command, err := l.plan.host.hostCommand(ctx, name, args...); err == nil {
		command.Env = append(command.Env, "GIT_DIR="+os.DevNull, "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "SSH_ASKPASS=", "GCM_INTERACTIVE=never")
		// gh would give these for any host but github.com.
		if !slices.Contains(args, os.Getenv("GH_HOST")) {
			command.Env = append(command.Env, "GH_ENTERPRISE_TOKEN=", "GITHUB_ENTERPRISE_TOKEN=")
		}
		command.Stdin = strings.NewReader(input)
		if out, err = command.Output(); err != nil {
			out = nil
		}
	}
	if l.answers == nil {
		l.answers = map[string]helperAnswer{}
	}
	l.answers[key] = helperAnswer{strings.TrimSpace(string(out)), time.Now()}
	return l.answers[key].text
}

// rewritten applies the user's url.*.insteadOf.
func (l *hostLogins) rewritten(ctx context.Context, address string) string {
	return cmp.Or(l.ask(ctx, "", "git", "ls-remote", "--get-url", "--", address), address)
}

// stored returns the first of names that may go to a host. One that has no hosts goes there only if unbound says so.
func (l *hostLogins) stored(to policy.Endpoint, unbound bool, names ...string) (string, error) {
	for _, name := range names {
		entry, err := l.plan.findSecret(name)
		if err != nil || entry.Value != "" && (unbound && len(entry.Hosts) == 0 || slices.ContainsFunc(storedHosts(entry), func(p policy.Pattern) bool { return p.Matches(to) })) {
			return entry.Value, err
		}
	}
	return "", nil
}

func (l *hostLogins) git(ctx context.Context, r push.Remote) (user, password string, err error) {
	// A token for all projects must name its host, or a cloned one could have it sent anywhere.
	token, err := l.stored(r.At, l.plan.hasOwnSecret(gitToken), gitToken)
	if token == "" && err == nil {
		token, err = l.stored(r.At, r.At.Host == github.Public, "GH_TOKEN", "GITHUB_TOKEN")
	}
	if name, rest, named := strings.Cut(token, ":"); named {
		return name, rest, err
	} else if token != "" || err != nil {
		return "", token, err
	}
	if err := l.plan.checkHostSettings(ctx, false); err != nil {
		return "", "", err
	}
	request := "url=" + r.InsideURL() + "\n"
	if r.User != "" && !strings.ContainsAny(r.User, "\r\n") {
		request += "username=" + r.User + "\n"
	}
	for line := range strings.SplitSeq(l.ask(ctx, request, "git", "credential", "fill"), "\n") {
		if key, value, _ := strings.Cut(line, "="); key == "username" {
			user = value
		} else if key == "password" {
			password = value
		}
	}
	if access := l.plan.remote.github; password == "" && access != nil && access.Host == r.At.Host {
		password, _ = l.gh(ctx, access.Host) // a public repository needs none
	}
	return user, password, nil
}

// hasOwnSecret is true of one in the sandbox's scope or the project's.
func (p *plan) hasOwnSecret(name string) bool {
	entry, _ := p.vault().Get(name, p.ownScopes()...)
	return entry.Value != ""
}

func (l *hostLogins) gh(ctx context.Context, host policy.Host) (string, error) {
	api, names := l.plan.remote.github.API(), ghVariables
	if host == github.Public {
		names = []string{"GH_TOKEN", "GITHUB_TOKEN"}
	}
	token, err := l.stored(policy.Endpoint{Host: api.Host, Port: api.Port}, host == github.Public, names...)
	if token == "" && err == nil {
		if token = l.ask(ctx, "", "gh", "auth", "token", "--hostname", string(host)); token == "" {
			err = errors.New("gh has no login on the host: the user can run `gh auth login`, or `hutch secret set GH_TOKEN`")
		}
	}
	return token, err
}

// ssh is the client that git would run outside any repository. It must take OpenSSH's options.
func (l *hostLogins) ssh(ctx context.Context, args ...string) (*exec.Cmd, error) {
	if err := l.plan.checkHostSettings(ctx, true); err != nil {
		return nil, fmt.Errorf("%w; %s", err, strings.Join(hint.Of(err), "; "))
	}
	if line := cmp.Or(os.Getenv("GIT_SSH_COMMAND"), l.ask(ctx, "", "git", "config", "core.sshCommand")); line != "" {
		return l.plan.host.hostCommand(ctx, "/bin/sh", append([]string{"-c", line + ` "$@"`, "ssh"}, args...)...)
	}
	return l.plan.host.hostCommand(ctx, cmp.Or(os.Getenv("GIT_SSH"), "ssh"), args...)
}
