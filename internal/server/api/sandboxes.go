package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/wire"
)

const sandbox = " /sandboxes/{name}"

// Paged is the part of a request that asks for a page.
type Paged struct {
	After string `query:"after" doc:"The next of the page before."`
	Limit int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
}

type createInput struct {
	Key  string `header:"Idempotency-Key" maxLength:"200" doc:"A repeated request returns the sandbox of the first."`
	Body wire.Create
}

func (a *api) mountSandboxes() {
	answers(a, "GET /sandboxes", "list", "List the sandboxes by name. It wakes none.", func(ctx context.Context, c *hutch.Client, in *Paged) (page wire.Page[hutch.Sandbox], _ error) {
		all, err := list(c.List(ctx))
		page.Items = slices.DeleteFunc(all, func(s hutch.Sandbox) bool { return s.Name <= in.After })
		if len(page.Items) > in.Limit {
			page.Items, page.Next = page.Items[:in.Limit], page.Items[in.Limit-1].Name
		}
		return page, err
	})
	answers(a, "POST /sandboxes", "create", "Make a lasting sandbox and start it.", a.create)
	answers(a, "GET"+sandbox, "stats", "Describe a sandbox, with its limits and pulse.", func(ctx context.Context, c *hutch.Client, in *Named) (hutch.Stats, error) {
		return c.Stats(ctx, in.Name)
	})
	acts(a, "PATCH"+sandbox, "set", "Change its policy.", func(ctx context.Context, c *hutch.Client, in *struct {
		Named
		Body wire.Set
	}) error {
		change, err := decode(in.Body.Policy)
		if err == nil {
			change, err = a.In(ctx).Rules().Change(ctx, in.Name, change, in.Body.Reset)
		}
		if err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx)
		if err := c.Set(ctx, in.Name, change, hutch.SetOptions{Reset: in.Body.Reset, Approve: approver(in.Body.Approval)}); err != nil {
			return err
		}
		return a.In(ctx).Refit(ctx, in.Name) // a reset takes its virtual key too
	})
	acts(a, "DELETE"+sandbox, "remove", "Stop it, and delete its files, logs and secrets.", func(ctx context.Context, c *hutch.Client, in *struct {
		Named
		Force bool `query:"force" doc:"Discard work that is not merged."`
	}) error {
		return c.Remove(context.WithoutCancel(ctx), in.Name, hutch.RemoveOptions{Force: in.Force})
	})
	for _, verb := range []struct {
		name, summary string
		do            func(*hutch.Client, context.Context, string) error
	}{
		{"sleep", "Freeze it.", (*hutch.Client).Sleep}, {"wake", "Thaw or start it.", (*hutch.Client).Wake}, {"stop", "End its processes.", (*hutch.Client).Stop},
		{"boost", "Raise its limits to the ceiling.", a.boost}, {"discard", "Drop the work in its copy.", (*hutch.Client).Discard},
	} {
		acts(a, "POST"+sandbox+"/"+verb.name, verb.name, verb.summary, func(ctx context.Context, c *hutch.Client, in *Named) error { return verb.do(c, ctx, in.Name) })
	}
	acts(a, "POST"+sandbox+"/fork", "fork", "Make a stopped duplicate.", func(ctx context.Context, _ *hutch.Client, in *struct {
		Named
		Body wire.Named
	}) error {
		return a.In(ctx).Fork(ctx, in.Name, in.Body.Name)
	})
}

func (a *api) boost(c *hutch.Client, ctx context.Context, name string) error { //nolint:revive // in the order of a method expression
	if err := a.In(ctx).Rules().CheckBoost(ctx); err != nil {
		return err
	}
	return c.Boost(ctx, name)
}

func decode(sent wire.Policy) (hutch.Policy, error) {
	p, err := sent.Decode()
	if err != nil && len(hint.Of(err)) == 0 {
		err = hint.Wrap(err, "a policy has the keys and the values of hutch.toml")
	}
	return hutch.Policy(p), err
}

func (a *api) create(ctx context.Context, _ *hutch.Client, in *createInput) (wire.Named, error) {
	sum := sha256.Sum256([]byte(hub.CallerOf(ctx).Name + "\n" + cmp.Or(in.Key, rand.Text())))
	made := wire.Named{Name: cmp.Or(in.Body.Name, fmt.Sprintf("box-%x", sum[:8]))}
	asked, err := decode(in.Body.Policy)
	if err != nil {
		return made, err
	}
	existed := a.In(ctx).Host.Store.Folder(made.Name).IsLasting()
	err = a.In(ctx).Create(context.WithoutCancel(ctx), made.Name, asked, hutch.CreateOptions{IfMissing: in.Body.IfMissing || in.Key != "", Seed: in.Body.Seed})
	if hint.Is(err, hint.Exists) {
		err = hint.Because(hint.Exists, errors.New(err.Error()), "send if_missing, or choose another name")
	}
	if err == nil && in.Body.Lease > 0 && !existed {
		err = a.In(ctx).Lease(made.Name, time.Duration(in.Body.Lease)*time.Second)
	}
	return made, err
}
