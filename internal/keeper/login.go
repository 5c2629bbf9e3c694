package keeper

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/login"
	"github.com/hutch/hutch/internal/vault"
)

// maxHeard is how much of the user's last input is kept, to recognise a login's code in.
const maxHeard = 4 << 10

func (p *plan) planLogin() error {
	var service *login.Service
	if p.agent != nil {
		service = login.For(p.agent.Name)
	}
	if service == nil {
		return nil
	}
	name := vault.LoginPrefix + p.agent.Name
	inVault := func(scope vault.Scope) login.Place { return login.InVault{Vault: p.vault(), Scope: scope, Name: name} }
	s := &login.Session{Service: service, Name: name, Scope: p.ownDir, Own: &login.InMemory{}, LockDir: filepath.Join(p.host.Store.Dir, "logins", p.agent.Name)}
	switch {
	case p.policy.Login == "host":
	case p.project != "":
		s.Own, s.Shared = inVault(vault.Project(p.host.Store, p.project)), inVault(vault.User(p.host.Store))
	case p.lasting:
		s.Own, s.Shared = inVault(vault.Sandbox(p.host.Store, p.name)), inVault(vault.User(p.host.Store))
	default:
		s.Shared = inVault(vault.User(p.host.Store))
	}
	hostFile := filepath.Join(cmp.Or(os.Getenv(service.Variable), filepath.Join(p.user.home, service.Folder)), service.File)
	if found, err := p.paths.Trusted(hostFile); err == nil && (p.policy.Login == "host" || p.policy.Login == "" && p.borrowsFromUser()) {
		s.Host = login.OnHost{Service: service, Path: found.Path}
	}
	tokens, place, err := s.Current()
	if place == nil && p.policy.Login == "host" {
		return hint.Wrap(fmt.Errorf("--login host: %s has no login", hostFile), "sign in on the host, or drop --login and sign in inside")
	}
	if p.login = s; tokens.Key != "" && service.KeyVariable != "" {
		p.env[service.KeyVariable] = s.KeyStandIn(tokens)
	}
	return err
}

// loginPlace is nil if the agent is not signed in.
func (p *plan) loginPlace() login.Place {
	if p.login == nil {
		return nil
	}
	_, place, _ := p.login.Current()
	return place
}

// plantLogin has the agent find itself signed in.
func (p *plan) plantLogin() error {
	if p.login == nil {
		return nil
	}
	// The sandbox wrote this folder, so no path may leave it.
	home, err := os.OpenRoot(filepath.Join(p.ownDir, "home"))
	if err != nil {
		return err
	}
	defer home.Close()
	path := filepath.Join(p.login.Folder, p.login.File)
	var old []byte
	if file, err := home.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			old, _ = io.ReadAll(io.LimitReader(file, login.MaxFile))
		}
		file.Close()
	}
	// What the sandbox has put in the way costs only its own login.
	switch data, err := p.login.Furnish(old); {
	case err != nil || bytes.Equal(data, old):
		return err
	case data == nil:
		_ = home.Remove(path)
	default:
		_ = plant(home, path, data, 0o600)
	}
	return nil
}

// hear notes what has come from the user's keyboard or browser. It needs l.mu.
func (l *life) hear(data []byte) {
	if l.plan.login != nil {
		l.heard = append(l.heard, data[max(len(data)-maxHeard, 0):]...)
		l.heard = l.heard[max(len(l.heard)-maxHeard, 0):]
	}
}

func (l *life) cameFromUser(code string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(code) >= 8 && bytes.Contains(l.heard, []byte(code))
}
