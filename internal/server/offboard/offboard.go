// Package offboard does the steps of each team.Handover: it freezes a leaver's sandboxes, backs them up, and gives them to a successor.
//
// The database says which step is next, and each can be repeated, so any replica goes on after a crash.
// TestOffboardingKilledAtEachStep checks this.
package offboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/crash"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
)

const (
	lookEvery = 500 * time.Millisecond
	// The pause after a failure doubles, from the first to the longest.
	firstPause, longestPause = 2 * time.Second, 10 * time.Minute
	// maxAtOnce bounds the backups and restores that one replica works on.
	maxAtOnce = 4
)

// Clerk works for the front.
type Clerk struct{ *hub.Hub }

// Dir has the backups.
func (c Clerk) Dir() string {
	return cmp.Or(c.Settings.BackupDir, filepath.Join(c.ServerDir(), "backups"))
}

// CheckPossible refuses where a successor's replica might not find the backup.
func (c Clerk) CheckPossible(ctx context.Context, q database.Querier) error {
	others, err := c.HasOthers(ctx, q)
	if err == nil && others && c.Settings.BackupDir == "" {
		err = hint.Because(hint.Conflict, errors.New("the replicas have no folder for backups in common"), "the operator must start each with the same shared --backup-dir")
	}
	return err
}

// Work goes on until the server closes.
func (c Clerk) Work() {
	var busy sync.Map
	turns := make(chan struct{}, maxAtOnce)
	c.Every(lookEvery, "look for handovers", func(ctx context.Context) error {
		unfinished, err := c.Team.Unfinished(ctx)
		for _, h := range unfinished {
			if _, begun := busy.LoadOrStore(h.ID, true); !begun {
				go func() {
					defer busy.Delete(h.ID)
					c.pursue(ctx, h.ID, turns)
				}()
			}
		}
		return err
	})
}

// pursue does the steps of a handover, for as long as they are this replica's to do.
func (c Clerk) pursue(ctx context.Context, id string, turns chan struct{}) {
	var failed team.Handover
	var notBefore time.Time
	for pause := firstPause; ctx.Err() == nil; {
		h, err := c.Team.Handover(ctx, id)
		if err != nil || h.Step == team.Done || h.Step == team.Purged {
			return
		}
		if time.Now().Before(notBefore) && h.Lenient == failed.Lenient && h.Successor == failed.Successor {
			time.Sleep(lookEvery)
			continue
		}
		err = c.advance(ctx, h, turns)
		if _, elsewhere := errors.AsType[*hub.Elsewhere](err); elsewhere {
			return
		} else if err == nil {
			notBefore, pause = time.Time{}, firstPause
		} else {
			c.Log.Warn("a handover is held up", "id", id, "step", h.Step, "error", err)
			failed, notBefore, pause = h, time.Now().Add(pause), min(2*pause, longestPause)
		}
	}
}

// advance does one step, and records how that went.
func (c Clerk) advance(ctx context.Context, h team.Handover, turns chan struct{}) error {
	// A leaver's processes must not go on while others are backed up.
	if h.Step != team.Freeze {
		turns <- struct{}{}
		defer func() { <-turns }()
	}
	crash.Point()
	next, err := c.step(ctx, h)
	if _, elsewhere := errors.AsType[*hub.Elsewhere](err); elsewhere || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if next.Problem = ""; err != nil {
		next = h
		next.Problem = strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
	}
	crash.Point()
	return cmp.Or(err, c.Team.Advance(ctx, h, next))
}

// excuse turns a failure into a note, if an admin has said to go on.
func excuse(ctx context.Context, h *team.Handover, err error) error {
	if err == nil || !h.Lenient || ctx.Err() != nil {
		return err
	}
	h.Skipped = strings.TrimPrefix(fmt.Sprintf("%s; %.300s", h.Skipped, err), "; ")
	return nil
}

// step returns the handover as it is afterwards.
func (c Clerk) step(ctx context.Context, h team.Handover) (team.Handover, error) {
	if h.Step == team.HandOver {
		return c.handOver(ctx, h)
	}
	desk, err := c.Desk(ctx, h.Member)
	if err != nil {
		return h, err
	}
	switch h.Step {
	case team.Freeze:
		if h.Step, err = team.BackUp, desk.Drain(ctx); err == nil {
			err = freezeAll(ctx, desk, &h)
		}
	case team.BackUp:
		h.Step = team.Forget
		err = c.backUp(ctx, desk, &h)
	case team.Forget:
		h.Step, err = team.HandOver, cmp.Or(forgetSecrets(desk), c.dropDrafts(h))
	case team.Purge:
		if h.Step, err = team.Purged, c.purge(ctx, desk, h); err != nil {
			h.Step, err = team.Done, excuse(ctx, &h, err)
		}
	default:
		err = fmt.Errorf("the step %q is a newer hutchd's", h.Step)
	}
	return h, cmp.Or(err, desk.MirrorAll(ctx))
}

// sandboxes yields their names, with an error for a damaged record.
func sandboxes(desk *hub.Hub) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, folder := range desk.Host.Store.Folders() {
			if spec, err := folder.Spec(); folder.IsLasting() && !yield(cmp.Or(spec.Name, folder.Name()), err) {
				return
			}
		}
	}
}

func about(sandbox string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.200q: %w", sandbox, err)
}

// purge removes only those of which there is a good backup.
func (c Clerk) purge(ctx context.Context, desk *hub.Hub, h team.Handover) error {
	m, err := c.readManifest(h)
	if err = cmp.Or(err, c.Verify(h)); err != nil {
		return err
	}
	for _, s := range m.Sandboxes {
		if err := desk.Client.Remove(ctx, s.Name, hutch.RemoveOptions{Force: true}); err != nil && !hint.Is(err, hint.NotFound) {
			return about(s.Name, err)
		}
	}
	return nil
}

// freezeAll goes on past a failure.
func freezeAll(ctx context.Context, desk *hub.Hub, h *team.Handover) (failed error) {
	for name, err := range sandboxes(desk) {
		if err == nil {
			err = freeze(ctx, desk, name)
		}
		failed = cmp.Or(failed, excuse(ctx, h, about(name, err)))
	}
	return failed
}

// freeze stops a sandbox, and sees that its next start, which is for the backup, runs nothing and reaches nothing.
func freeze(ctx context.Context, desk *hub.Hub, name string) error {
	return desk.Sandbox(name).Impose(ctx, "its owner has left", func(spec *store.Spec, state *store.State) {
		p := spec.Policy.Only(strings.Fields("policy backend runtime user account project workspace copy-limit service cpus memory disk pids")...)
		p.Net, p.NoSecrets, p.Agent = string(policy.NetOff), true, "none"
		spec.Policy, state.Processes = p, nil
	})
}

// ownScopes leaves out the operator's, which every desk can see.
func ownScopes(desk *hub.Hub) (vault.Vault, []vault.Scope, error) {
	v := vault.Vault{Store: desk.Host.Store}
	scopes, err := v.Scopes()
	return v, slices.DeleteFunc(scopes, func(s vault.Scope) bool { return s == vault.User(v.Store) }), err
}

func forgetSecrets(desk *hub.Hub) error {
	v, scopes, err := ownScopes(desk)
	for _, scope := range scopes {
		err = cmp.Or(err, v.Empty(scope))
	}
	return err
}
