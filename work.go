package hutch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/work"
)

// Flag singles out a change that the host would later run, or that would leak something.
type Flag struct {
	Path string `json:"path"`
	// Kind is "ci", "editor", "agent", "hook", "package-script", "policy",
	// "executable", "link", "nested-repository" or "secret". More kinds may come.
	Kind string `json:"kind"`
	Why  string `json:"why"`
}

func flags(list []review.Flag) []Flag {
	return convert(list, func(f review.Flag) Flag { return Flag(f) })
}

func approver(approve func([]Flag) bool) func([]review.Flag) bool {
	return func(list []review.Flag) bool { return approve != nil && approve(flags(list)) }
}

// Diff is all that a sandbox has done to its copy. Its text comes from the sandbox.
type Diff struct {
	Name    string `json:"name"`
	Project string `json:"project"`
	// Files differ from the project as it was when the copy was made, committed or not.
	Files   []FileChange `json:"files"`
	Commits []Commit     `json:"commits"`
	Flags   []Flag       `json:"flags"`
	// Notices name what was refused, and so cannot be merged.
	Notices []string `json:"notices,omitempty"`
	// Patch shows Files, and then whatever the commits hold that the files do not.
	Patch string `json:"patch"`
}

// FileChange is one file of a Diff. Paths are relative to the project.
type FileChange struct {
	Path    string `json:"path"`
	OldPath string `json:"old_path,omitempty"`
	// Status is "added", "modified", "deleted" or "renamed".
	Status  string `json:"status"`
	Added   int    `json:"added"`
	Removed int    `json:"removed"`
	Binary  bool   `json:"binary"`
}

// Commit is one commit that the sandbox made.
type Commit struct {
	// Repository is the path of its working tree from the project, usually ".".
	Repository string `json:"repository"`
	Ref        string `json:"ref"`
	ID         string `json:"id"`
	Subject    string `json:"subject"`
}

// Recover finishes what a killed hutch began, and returns what a person should
// know of it. Run and the methods that take a name do this by themselves.
func (c *Client) Recover(ctx context.Context) []string {
	if c.server != nil {
		return nil
	}
	c.host.SweepContainers(ctx, false)
	return work.Recover(c.host.Machine(ctx))
}

func (c *Client) open(ctx context.Context, name string) (*work.Work, error) {
	if err := c.checkStopped(ctx, name); err != nil {
		return nil, err
	}
	return work.Open(c.host.Machine(ctx), name)
}

// checkStopped also finishes what a killed hutch began.
func (c *Client) checkStopped(ctx context.Context, name string) error {
	c.Recover(ctx)
	if state, _ := c.host.Store.Folder(name).State(); state.Saved == nil && !c.host.Store.Folder(name).Answers() {
		return nil
	}
	return hint.Because(hint.Running, fmt.Errorf("%q is running, and work can be merged, discarded or undone only once it has stopped", name),
		"wait until it ends, or end it with `hutch stop "+hint.ShellWord(name)+"`")
}

// Diff describes the work that waits under a name, or that a running sandbox has done in its copy so far.
func (c *Client) Diff(ctx context.Context, name string) (Diff, error) {
	if c.server != nil {
		return ask[Diff](ctx, c, of("GET", name, "/diff"), nil, nil)
	}
	var d work.Diff
	err := c.sandbox(name).Ask(ctx, control.Request{Op: control.OpDiff}, &d)
	// A keeper that is starting or stopping has the work, and does not answer for it.
	for deadline := time.Now().Add(10 * time.Second); errors.Is(err, control.ErrNoKeeper) && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if folder := c.host.Store.Folder(name); !folder.IsLasting() || !folder.IsHeld() {
			break
		}
		err = c.sandbox(name).Ask(ctx, control.Request{Op: control.OpDiff}, &d)
	}
	if errors.Is(err, control.ErrNoKeeper) {
		var w *work.Work
		if state, _ := c.host.Store.Folder(name).State(); state.Saved != nil {
			c.Recover(ctx)
			w, err = work.Open(c.host.Machine(ctx), name) // a look does not disturb a sleep on disk
		} else {
			w, err = c.open(ctx, name)
		}
		if err != nil {
			return Diff{}, err
		}
		defer w.Close()
		d, err = w.Diff()
	}
	return Diff{
		Name: name, Project: string(d.Project), Flags: flags(d.Flags), Notices: d.Notices, Patch: string(d.Patch),
		Files:   convert(d.Files, func(f work.FileChange) FileChange { return FileChange(f) }),
		Commits: convert(d.Commits, func(c work.Commit) Commit { return Commit(c) }),
	}, err
}

// MergeOptions say how to merge.
type MergeOptions struct {
	// Squash makes one commit of all the work, committed or not.
	Squash bool
	// ToBranch only creates this branch, with what is uncommitted as a last commit. The copy goes on waiting.
	ToBranch string
	// CopyLimit raises the run's, for work that was refused as too large.
	CopyLimit string
	// Approve is asked if any change is flagged. Nil refuses.
	Approve func([]Flag) bool
}

// Merged is what a merge did.
type Merged struct {
	Name    string `json:"name"`
	Files   int    `json:"files"`
	Commits int    `json:"commits"`
	// Notices name what was kept aside or left out.
	Notices []string `json:"notices,omitempty"`
}

// Merge joins the work that waits under a name with the project as it is now.
// If the two conflict, nothing changes. Once begun, it does not stop for ctx.
func (c *Client) Merge(ctx context.Context, name string, options MergeOptions) (Merged, error) {
	if c.server != nil {
		return c.mergeThere(ctx, name, options)
	}
	w, err := c.open(ctx, name)
	if err != nil {
		return Merged{}, err
	}
	defer w.Close()
	outcome, err := w.Merge(work.MergeOptions{
		Squash: options.Squash, ToBranch: options.ToBranch, CopyLimit: options.CopyLimit,
		Approve: approver(options.Approve),
	})
	return Merged{name, outcome.Files, outcome.Commits, outcome.Notices}, err
}

// Discard drops the work that waits under a name. A plan's copy takes those of its tasks with it, and Undo brings all back.
func (c *Client) Discard(ctx context.Context, name string) error {
	if c.server != nil {
		return c.tell(ctx, of("POST", name, "/discard"), nil, nil)
	}
	if err := c.checkStopped(ctx, name); err != nil {
		return err
	}
	return work.DiscardWithTasks(c.host.Machine(ctx), name)
}

// Undone is what an undo took back.
type Undone struct {
	Name string `json:"name"`
	// What is "merge", "discard", "run", or the "undo" of a run.
	What    string   `json:"what"`
	Notices []string `json:"notices,omitempty"`
}

// Undo takes back a merge, a discard or a run with a Checkpoint, for seven days.
// If that would lose a later change, nothing changes.
func (c *Client) Undo(ctx context.Context, name string) (Undone, error) {
	if c.server != nil {
		return ask[Undone](ctx, c, of("POST", name, "/undo"), nil, nil)
	}
	if err := c.checkStopped(ctx, name); err != nil {
		return Undone{}, err
	}
	what, notices, err := work.UndoWithTasks(c.host.Machine(ctx), name)
	return Undone{name, what, notices}, err
}
