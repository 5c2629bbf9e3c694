package api

import (
	"cmp"
	"context"
	"slices"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/wire"
)

// approver agrees only if every flag is one that the caller has seen.
func approver(approval wire.Approval) func([]hutch.Flag) bool {
	return func(flags []hutch.Flag) bool {
		return !slices.ContainsFunc(flags, func(flag hutch.Flag) bool { return !slices.Contains(approval.Approved, wire.Flag(flag)) })
	}
}

func (a *api) mountWork() {
	answers(a, "GET"+sandbox+"/diff", "diff", "Describe what it has done to its copy.", func(ctx context.Context, c *hutch.Client, in *Named) (hutch.Diff, error) {
		return c.Diff(ctx, in.Name)
	})
	answers(a, "POST"+sandbox+"/merge", "merge", "Join a stopped sandbox's copy with the project.", func(ctx context.Context, c *hutch.Client, in *struct {
		Named
		Body *wire.Merge
	}) (hutch.Merged, error) {
		how := cmp.Or(in.Body, &wire.Merge{})
		return c.Merge(ctx, in.Name, hutch.MergeOptions{Squash: how.Squash, ToBranch: how.ToBranch, CopyLimit: how.CopyLimit, Approve: approver(how.Approval)})
	})
	answers(a, "POST"+sandbox+"/undo", "undo", "Take back a merge or a discard.", func(ctx context.Context, c *hutch.Client, in *Named) (hutch.Undone, error) {
		return c.Undo(ctx, in.Name)
	})
}
