package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/secret"
	"github.com/hutch/hutch/internal/vault"
)

// headerRules are by host. They hold secrets, so no record has them.
type headerRules map[string][]struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// entry is what the vault keeps, or "" for no rules. Of a host's rules, the later wins.
func (rules headerRules) entry() string {
	if len(rules) == 0 {
		return ""
	}
	hosts := map[string]map[string]string{}
	for host, list := range rules {
		hosts[host] = map[string]string{}
		for _, rule := range list {
			for name, value := range rule.Transform.Headers {
				hosts[host][http.CanonicalHeaderKey(name)] = value
			}
		}
	}
	text, _ := json.Marshal(hosts) // it has only strings
	return string(text)
}

func (rules headerRules) check() error {
	entry := rules.entry()
	if strings.Contains(entry, "${e2b.") {
		return unsupported("placeholders for secrets or iam in a header", "give the value itself, which stays outside the sandbox")
	}
	_, err := secret.ParseHeaders(entry)
	return err
}

// setHeaders replaces a sandbox's, and returns once its gate has them.
func (s *server) setHeaders(ctx context.Context, id string, rules headerRules) (err error) {
	v, scope := vault.Vault{Store: s.Host.Store}, vault.Sandbox(s.Host.Store, id)
	if entry := rules.entry(); entry != "" {
		err = v.Set(scope, vault.Entry{Name: secret.HeadersEntry, Value: entry})
	} else if err = v.Remove(scope, secret.HeadersEntry); hint.Is(err, hint.NotFound) {
		err = nil // the gate may still have them, if a server was killed at this point
	}
	if err != nil {
		return err
	}
	err = s.Sandbox(id).Ask(context.WithoutCancel(ctx), control.Request{Op: control.OpReload}, nil)
	if errors.Is(err, control.ErrNoKeeper) {
		return nil
	}
	return err
}
