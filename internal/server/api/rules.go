package api

import (
	"context"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/wire"
)

type ruleInput struct {
	Named
	Body wire.Rule
}

// Scoped is the part of a request that names a scope of the vault.
type Scoped struct {
	Scope string `query:"scope" maxLength:"4200" doc:"Like sandbox:NAME. Any other needs --permit secrets."`
}

// SecretName is the part that names a secret.
type SecretName struct {
	Scoped
	Name string `path:"secret" maxLength:"200"`
}

func (a *api) mountRules() {
	acts(a, "POST"+sandbox+"/allow", "allow", "Add an allow, at once.", a.allow)
	acts(a, "POST"+sandbox+"/deny", "deny", "Add a deny, and cut what breaks it.", func(ctx context.Context, c *hutch.Client, in *ruleInput) error {
		return c.Deny(ctx, in.Name, in.Body.Rule)
	})
	acts(a, "POST"+sandbox+"/decline", "decline", "Answer a question with no.", func(ctx context.Context, c *hutch.Client, in *ruleInput) error {
		return c.Decline(ctx, in.Name, in.Body.Rule)
	})
	answers(a, "GET"+sandbox+"/questions", "questions", "List the rules that its connections wait for.", func(ctx context.Context, c *hutch.Client, in *Named) ([]string, error) {
		return list(c.Questions(ctx, in.Name))
	})
	answers(a, "GET"+sandbox+"/explain", "explainSandbox", "Say what is in force in it.", func(ctx context.Context, c *hutch.Client, in *Named) (hutch.Explanation, error) {
		return c.ExplainSandbox(ctx, in.Name)
	})
	answers(a, "POST /explain", "explain", "Say what a new sandbox would get.", func(ctx context.Context, c *hutch.Client, in *struct{ Body wire.Explain }) (hutch.Explanation, error) {
		whole, err := a.whole(ctx, in.Body.Policy)
		if err != nil {
			return hutch.Explanation{}, err
		}
		return c.Explain(ctx, whole, "true")
	})
	answers(a, "POST /verify", "verify", "Prove that a policy holds on the server.", func(ctx context.Context, c *hutch.Client, in *struct{ Body wire.Explain }) ([]hutch.Proof, error) {
		whole, err := a.whole(ctx, in.Body.Policy)
		if err != nil {
			return nil, err
		}
		return c.Verify(ctx, whole)
	})
	streams(a, "GET /events", "events", "Stream the gate's decisions, oldest first.", func(ctx context.Context, in *struct {
		Sandbox string `query:"sandbox" maxLength:"200"`
		Denied  bool   `query:"denied"`
		Follow  bool   `query:"follow"`
	}, send func(hutch.Event) error) error {
		return sendAll(a.In(ctx).Client.Events(ctx, hutch.EventFilter{Sandbox: in.Sandbox, Denied: in.Denied, Follow: in.Follow}), send)
	})
	a.mountSecrets()
}

func sendAll[T any](items iter.Seq2[T, error], send func(T) error) error {
	for item, err := range items {
		if err == nil {
			err = send(item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *api) whole(ctx context.Context, sent wire.Policy) (hutch.Policy, error) {
	asked, err := decode(sent)
	if err != nil {
		return asked, err
	}
	return a.In(ctx).Rules().Whole(ctx, "", asked, "")
}

func (a *api) allow(ctx context.Context, c *hutch.Client, in *ruleInput) error {
	err := a.In(ctx).Rules().CheckNetwork(ctx, policy.Policy{Allow: []string{in.Body.Rule}})
	if in.Body.Always {
		err = a.In(ctx).Rules().CheckOperator(ctx, "give a rule to a whole project")
	}
	if err != nil {
		return err
	}
	return c.Allow(ctx, in.Name, in.Body.Rule, hutch.AllowOptions{Always: in.Body.Always})
}

// checkStoring looks at the hosts too, since they are allowed if the operator's policy names the secret.
func (a *api) checkStoring(ctx context.Context, scope string, hosts []string) error {
	if err := a.In(ctx).Rules().CheckScope(ctx, scope); err != nil || len(hosts) == 0 {
		return err
	}
	return a.In(ctx).Rules().CheckSecretHosts(ctx, "NAME@"+strings.Join(hosts, ","))
}

func (a *api) mountSecrets() {
	answers(a, "GET /secrets", "secrets", "List the names in the scopes that the caller may use.", func(ctx context.Context, c *hutch.Client, in *Scoped) ([]hutch.Secret, error) {
		if err := a.In(ctx).Rules().CheckScope(ctx, in.Scope); err != nil && in.Scope != "" {
			return nil, err
		}
		all, err := c.Secrets(ctx, in.Scope)
		return list(slices.DeleteFunc(all, func(s hutch.Secret) bool { return a.In(ctx).Rules().CheckScope(ctx, s.Scope) != nil }), err)
	})
	acts(a, "PUT /secrets/{secret}", "setSecret", "Store a value. It can never be read back.", func(ctx context.Context, c *hutch.Client, in *struct {
		SecretName
		Body wire.Secret
	}) error {
		if err := a.checkStoring(ctx, in.Scope, in.Body.Hosts); err != nil {
			return err
		}
		return c.SetSecret(ctx, hutch.Secret{Name: in.Name, Scope: in.Scope, Hosts: in.Body.Hosts, File: in.Body.File}, in.Body.Value)
	})
	acts(a, "DELETE /secrets/{secret}", "removeSecret", "Take one out.", func(ctx context.Context, c *hutch.Client, in *SecretName) error {
		secret := hutch.Secret{Name: in.Name, Scope: in.Scope}
		if err := a.In(ctx).Rules().CheckRemoval(ctx, secret); err != nil {
			return err
		}
		return c.RemoveSecret(ctx, secret)
	})
	takes(a, policy.MaxEnvFile, "POST /secrets", "importSecrets", "Store the variables of a .env file.", func(ctx context.Context, in *struct {
		Scoped
		Hosts []string `query:"hosts"`
	}, body io.Reader) (hutch.Imported, error) {
		if err := a.checkStoring(ctx, in.Scope, in.Hosts); err != nil {
			return hutch.Imported{}, err
		}
		return a.For(ctx).ImportSecrets(ctx, hutch.Secret{Scope: in.Scope, Hosts: in.Hosts}, body)
	})
}
