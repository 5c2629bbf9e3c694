package hutch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
	"github.com/hutch/hutch/internal/wire"
)

// Secret names an entry of the vault.
type Secret struct {
	Name string `json:"name"`
	// Scope is "user", which is the default, "project" for the current folder, "project:DIR", "sandbox:NAME", "shared:NAME",
	// or "container-NAME" for all sandboxes with the backend container:NAME.
	// A sandbox looks in its own scope, then its project's, then the user's. A shared one only seeds new sandboxes.
	Scope string `json:"scope"`
	// Hosts, if there are any, are all that the value may go to. A Policy may name fewer.
	Hosts []string `json:"hosts"`
	// File makes it a file at this path inside, which may start with ~/. It holds up to 64 KiB, and a Policy must Reveal it.
	File string `json:"file,omitempty"`
}

func (c *Client) scope(text string) (vault.Scope, error) {
	switch kind, name, _ := strings.Cut(text, ":"); {
	case text == "" || text == "user":
		return vault.User(c.host.Store), nil
	case kind == "sandbox" && name != "":
		return vault.Sandbox(c.host.Store, name), store.CheckName(name)
	case kind == "shared" && name != "":
		return vault.Shared(c.host.Store, name), store.CheckName(name)
	case strings.HasPrefix(text, vault.ContainerPrefix) || kind == "container" && name != "":
		name = text[len(vault.ContainerPrefix):]
		return vault.Container(c.host.Store, name), store.CheckName(name)
	case kind == "project":
		project, err := keeper.ProjectAt(c.host, name)
		return vault.Project(c.host.Store, project), err
	}
	return vault.Scope{}, hint.Wrap(fmt.Errorf("there is no scope %.40q", text), "a scope is user, project, project:DIR, sandbox:NAME, shared:NAME or container-NAME")
}

// SetSecret puts a value in the vault. Sandboxes that use it have it at once. A final line break is dropped, unless it is a file.
// With neither Hosts nor File, one that exists keeps those that it had.
func (c *Client) SetSecret(ctx context.Context, s Secret, value string) error {
	if c.server != nil {
		return c.tell(ctx, "PUT /secrets/"+remote.Escape(s.Name), query("scope", s.Scope), wire.Secret{Value: value, Hosts: s.Hosts, File: s.File})
	}
	scope, err := c.scope(s.Scope)
	if err != nil {
		return err
	}
	entry, err := s.entry(value)
	if err != nil {
		return err
	}
	old, err := c.Secrets(ctx, scope.Name)
	if err != nil {
		return err
	}
	if s.File != "" || len(s.Hosts) == 0 && slices.ContainsFunc(old, func(o Secret) bool { return o.Name == s.Name && o.File != "" }) {
		if len(value) < secret.MinLength || len(value) > secret.MaxFile {
			return hint.Wrap(fmt.Errorf("a secret file must be %d bytes to %d KiB long", secret.MinLength, secret.MaxFile>>10), "share a larger one with --ro")
		}
	} else {
		entry.Value = strings.TrimRight(value, "\r\n")
		if _, err := secret.New(scope.Name, s.Name, entry.Value, nil); err != nil {
			return hint.Wrap(err, "a key or a certificate of several lines can be kept as a file, with --file PATH")
		}
	}
	return c.store(ctx, scope, entry)
}

func (s Secret) entry(value string) (vault.Entry, error) {
	entry := vault.Entry{Name: s.Name, Value: value}
	switch {
	case !policy.ValidEnvName(s.Name):
		return entry, hint.Wrap(errors.New("a secret is named like a variable"), "give only its name here, and its value on standard input")
	case s.File != "" && len(s.Hosts) > 0:
		return entry, hint.Wrap(errors.New("a secret is either a file or for hosts"), "drop --file or --host")
	case s.File != "":
		if entry.File = filepath.Clean(s.File); !filepath.IsAbs(entry.File) && !strings.HasPrefix(entry.File, "~/") || len(s.File) > 1024 || !utf8.ValidString(s.File) {
			return entry, hint.Wrap(errors.New("--file takes the path that it will have inside"), "write it like '~/.kube/config' or /run/secrets/key, and give the content on standard input")
		}
	case len(s.Hosts) > 0:
		_, patterns, err := policy.ParseSecret(s.Name + "@" + strings.Join(s.Hosts, ","))
		entry.Hosts = convert(patterns, policy.Pattern.String)
		return entry, err
	}
	return entry, nil
}

func (c *Client) store(ctx context.Context, scope vault.Scope, entries ...vault.Entry) error {
	if err := (vault.Vault{Store: c.host.Store}).Set(scope, entries...); err != nil {
		return err
	}
	lasting.Reload(ctx, c.host, c.notify)
	if scope.Name != "user" {
		return nil
	}
	all, _ := c.Secrets(ctx, "")
	for _, entry := range entries {
		var narrower []string
		for _, s := range all {
			if s.Name == entry.Name && s.Scope != scope.Name && !strings.HasPrefix(s.Scope, "shared:") {
				narrower = append(narrower, s.Scope)
			}
		}
		if len(narrower) > 0 {
			c.notify(fmt.Sprintf("these scopes have a %s of their own, which comes first: %s", entry.Name, hint.List(narrower)))
		}
	}
	return nil
}

// Imported lists names.
type Imported struct {
	Stored []string `json:"stored"`
	// Skipped have values of under 6 bytes or over 16 KiB, which cannot be kept secret.
	Skipped []string `json:"skipped"`
}

// ImportSecrets stores all the variables of a .env file, or none. They get the Scope and the Hosts of like.
func (c *Client) ImportSecrets(ctx context.Context, like Secret, file io.Reader) (Imported, error) {
	if c.server != nil {
		return ask[Imported](ctx, c, "POST /secrets", query("scope", like.Scope, "hosts", strings.Join(like.Hosts, ",")), file)
	}
	imported := Imported{[]string{}, []string{}}
	scope, err := c.scope(like.Scope)
	if err != nil {
		return imported, err
	}
	data, err := io.ReadAll(io.LimitReader(file, policy.MaxEnvFile+1))
	if err == nil && len(data) > policy.MaxEnvFile {
		err = fmt.Errorf("it is larger than %d KiB", policy.MaxEnvFile>>10)
	}
	var lines []string
	if err == nil {
		lines, err = policy.ParseEnvFile(data)
	}
	if err != nil {
		return imported, hint.Wrap(err, "it takes a file with one NAME=VALUE on each line; nothing was stored")
	}
	values := map[string]string{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, "=")
		values[name] = value
	}
	var entries []vault.Entry
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entry, err := Secret{Name: name, Hosts: like.Hosts}.entry(values[name])
		switch {
		case err != nil:
			return imported, err
		case len(entry.Value) < secret.MinLength || len(entry.Value) > secret.MaxLength:
			imported.Skipped = append(imported.Skipped, name)
		default:
			entries, imported.Stored = append(entries, entry), append(imported.Stored, name)
		}
	}
	return imported, c.store(ctx, scope, entries...)
}

// RemoveSecret takes one out. Its stand-ins stop working at once. What has been revealed stays inside.
func (c *Client) RemoveSecret(ctx context.Context, s Secret) error {
	if c.server != nil {
		return c.tell(ctx, "DELETE /secrets/"+remote.Escape(s.Name), query("scope", s.Scope), nil)
	}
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
func (c *Client) Secrets(ctx context.Context, scope string) ([]Secret, error) {
	if c.server != nil {
		return ask[[]Secret](ctx, c, "GET /secrets", query("scope", scope), nil)
	}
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
			list = append(list, Secret{s.Name, scope.Name, append([]string{}, s.Hosts...), s.File})
		}
	}
	return list, err
}
