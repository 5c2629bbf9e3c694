package hutch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
)

// Secret names an entry of the vault.
type Secret struct {
	Name string `json:"name"`
	// Scope is "user", which is the default, "project" for the current folder, "project:DIR" or "sandbox:NAME".
	// A sandbox looks in its own scope, then its project's, then the user's.
	Scope string `json:"scope"`
	// Hosts are where the value may go when a Policy names none.
	Hosts []string `json:"hosts"`
}

func (c *Client) scope(text string) (vault.Scope, error) {
	switch kind, name, _ := strings.Cut(text, ":"); {
	case text == "" || text == "user":
		return vault.User(c.host.Store), nil
	case kind == "sandbox" && name != "":
		return vault.Sandbox(c.host.Store, name), store.CheckName(name)
	case kind == "project":
		settled, err := keeper.Settle(c.host, policy.Policy{Dir: cmp.Or(name, ".")})
		return vault.Project(c.host.Store, settled.Dir), err
	}
	return vault.Scope{}, hint.Wrap(fmt.Errorf("there is no scope %.40q", text), "--scope takes user, project, project:DIR or sandbox:NAME")
}

// SetSecret puts a value in the vault. Lasting sandboxes that use it have it at once.
func (c *Client) SetSecret(ctx context.Context, s Secret, value string) error {
	scope, err := c.scope(s.Scope)
	if err != nil {
		return err
	}
	if !policy.ValidEnvName(s.Name) {
		return hint.Wrap(errors.New("a secret is named like a variable"), "give only its name here, and its value on standard input")
	}
	var hosts []string
	if len(s.Hosts) > 0 {
		_, patterns, err := policy.ParseSecret(s.Name + "@" + strings.Join(s.Hosts, ","))
		if err != nil {
			return err
		}
		hosts = convert(patterns, policy.Pattern.String)
	}
	if _, err := secret.New(scope.Name, s.Name, value, nil); err != nil {
		return err
	}
	if err := (vault.Vault{Store: c.host.Store}).Set(scope, s.Name, value, hosts); err != nil {
		return err
	}
	lasting.Reload(ctx, c.host, c.notify)
	return nil
}

// RemoveSecret takes one out. A started sandbox whose policy names it keeps it, and Notify is told.
func (c *Client) RemoveSecret(ctx context.Context, s Secret) error {
	scope, err := c.scope(s.Scope)
	if err != nil {
		return err
	}
	if err := (vault.Vault{Store: c.host.Store}).Remove(scope, s.Name); err != nil {
		return err
	}
	lasting.Reload(ctx, c.host, c.notify)
	return nil
}

// Secrets lists those of one scope, or with "" of all. It never returns a value.
func (c *Client) Secrets(scope string) ([]Secret, error) {
	v := vault.Vault{Store: c.host.Store}
	scopes, err := v.Scopes()
	if scope != "" {
		scopes = make([]vault.Scope, 1)
		scopes[0], err = c.scope(scope)
	}
	list := []Secret{}
	for _, scope := range scopes {
		if err != nil {
			break
		}
		var secrets []vault.Secret
		secrets, err = v.List(scope)
		for _, s := range secrets {
			list = append(list, Secret{s.Name, scope.Name, append([]string{}, s.Hosts...)})
		}
	}
	return list, err
}
