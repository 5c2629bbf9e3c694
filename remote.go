package hutch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/wire"
)

// What a Client does when it has a server. Whatever streams takes the usual way, through the server's tunnel.

// of returns the route to something of a sandbox's.
func of(method, name, rest string) string {
	return method + " /sandboxes/" + remote.Escape(name) + rest
}

func query(pairs ...any) url.Values {
	values := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		values.Set(fmt.Sprint(pair[0]), fmt.Sprint(pair[1]))
	}
	return values
}

func ask[T any](ctx context.Context, c *Client, route string, values url.Values, body any) (T, error) {
	return remote.Do[T](ctx, c.server, remote.Call{Route: route, Query: values, Body: body, Notify: c.notify})
}

func (c *Client) tell(ctx context.Context, route string, values url.Values, body any) error {
	_, err := ask[any](ctx, c, route, values, body)
	return err
}

// sendable reads what a policy takes from this machine: its file, and variables.
func (c *Client) sendable(p Policy) (wire.Policy, error) {
	whole, hides, err := keeper.AbsorbFile(policy.Policy(p))
	if err != nil {
		return nil, err
	}
	own := whole.Only("env", "env-file", "secret", "reveal")
	own.Workspace, own.File = string(policy.Private), os.DevNull
	own, err = keeper.Settle(c.host, own)
	whole.File, whole.Hide, whole.Env, whole.EnvFiles = "", append(hides, whole.Hide...), own.Env, nil
	return wire.Encode(whole), cmp.Or(err, whole.CheckStorable())
}

func askOfPolicy[T any](ctx context.Context, c *Client, route string, p Policy) (answer T, err error) {
	sent, err := c.sendable(p)
	if err != nil {
		return answer, err
	}
	return ask[T](ctx, c, route, nil, wire.Explain{Policy: sent})
}

func (c *Client) createThere(ctx context.Context, p Policy, create wire.Create) (err error) {
	if create.Policy, err = c.sendable(p); err != nil {
		return err
	}
	return c.tell(ctx, "POST /sandboxes", nil, create)
}

func (c *Client) setThere(ctx context.Context, name string, change Policy, options SetOptions) error {
	if change.File != "" {
		return hint.Wrap(errors.New("a sandbox takes --policy only when it is created"), "give the changes as flags")
	}
	sent, err := c.sendable(change)
	if err != nil {
		return err
	}
	return c.approving(ctx, name, options.Approve, func(approval wire.Approval) error {
		return c.tell(ctx, of("PATCH", name, ""), nil, wire.Set{Policy: sent, Reset: options.Reset, Approval: approval})
	})
}

func (c *Client) mergeThere(ctx context.Context, name string, o MergeOptions) (merged Merged, err error) {
	err = c.approving(ctx, name, o.Approve, func(approval wire.Approval) (err error) {
		merged, err = ask[Merged](ctx, c, of("POST", name, "/merge"), nil, wire.Merge{Squash: o.Squash, ToBranch: o.ToBranch, CopyLimit: o.CopyLimit, Approval: approval})
		return err
	})
	return merged, err
}

// approving tries again, if a merge has flags and approve agrees to them.
func (c *Client) approving(ctx context.Context, name string, approve func([]Flag) bool, merge func(wire.Approval) error) error {
	refused := merge(wire.Approval{})
	if !hint.Is(refused, hint.Flagged) || approve == nil {
		return refused
	}
	diff, err := c.Diff(ctx, name)
	if err != nil || !approve(diff.Flags) {
		return cmp.Or(err, refused)
	}
	return merge(wire.Approval{Approved: convert(diff.Flags, func(f Flag) wire.Flag { return wire.Flag(f) })})
}

func (c *Client) listThere(ctx context.Context) (all []Sandbox, err error) {
	for page := (wire.Page[Sandbox]{}); ; {
		if page, err = ask[wire.Page[Sandbox]](ctx, c, "GET /sandboxes", query("after", page.Next, "limit", 1000), nil); err != nil || page.Next == "" {
			return append(append([]Sandbox{}, all...), page.Items...), err
		}
		all = append(all, page.Items...)
	}
}

func (c *Client) logsThere(ctx context.Context, name string, filter LogFilter) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		call := remote.Call{Route: of("GET", name, "/logs"), Query: query("id", filter.ID, "follow", filter.Follow), Notify: c.notify}
		remote.Stream[wire.Output](ctx, c.server, call)(func(o wire.Output, err error) bool { return yield(Output(o), err) })
	}
}

// runLease is how long the server keeps the sandbox of a Run whose client has gone, in seconds.
const runLease = 30

// runThere makes a lasting sandbox for one command.
func (c *Client) runThere(ctx context.Context, p Policy, command Command) (result Result, err error) {
	result = Result{Name: cmp.Or(command.Name, store.NewName()), Status: StatusFailed}
	if command.Report {
		return result, remote.OnlyHere("--report")
	}
	c, after := c.Notifying(command.Notify), context.WithoutCancel(ctx)
	if _, err := c.Stats(ctx, result.Name); !hint.Is(err, hint.NotFound) {
		return result, cmp.Or(err, hint.Because(hint.Exists, fmt.Errorf("the server has a sandbox named %q", result.Name), "choose another --name"))
	}
	var sent []Secret
	for _, text := range slices.Concat(p.Secrets, p.Reveal) {
		name, _, _ := strings.Cut(text, "@")
		if secret := (Secret{Name: name, Scope: "sandbox:" + result.Name}); err == nil && os.Getenv(name) != "" {
			sent, err = append(sent, secret), c.SetSecret(ctx, secret, os.Getenv(name))
		}
	}
	if err == nil {
		err = c.createThere(ctx, p, wire.Create{Name: result.Name, Lease: runLease})
	}
	if err != nil {
		for _, secret := range sent {
			_ = c.RemoveSecret(after, secret) // `hutch secret ls` shows what stays
		}
		return result, err
	}
	result, err = c.Exec(ctx, result.Name, Exec{Args: command.Args, Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr, Foreground: command.Foreground})
	left := c.Remove(after, result.Name, RemoveOptions{})
	if result.Waiting = hint.Is(left, hint.Unmerged); result.Waiting {
		left = c.Stop(after, result.Name)
	}
	return result, cmp.Or(err, left)
}
