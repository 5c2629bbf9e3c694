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
	lookEvery  = 500 * time.Millisecond
	retryAfter = 10 * time.Second
	// maxAtOnce bounds the handovers that one replica works on.
	maxAtOnce = 4
)

// Clerk works for the front.
type Clerk struct{ *hub.Hub }

func (c Clerk) dir() string {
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
					turns <- struct{}{}
					err := c.advance(ctx, h.ID)
					if <-turns; err != nil {
						time.Sleep(retryAfter)
					}
				}()
			}
		}
		return err
	})
}

// advance does the steps of a handover, for as long as they are this replica's to do.
func (c Clerk) advance(ctx context.Context, id string) error {
	for {
		h, err := c.Team.Handover(ctx, id)
		if err != nil || h.Step == team.Done || h.Step == team.Purged {
			return err
		}
		crash.Point()
		next, err := c.step(ctx, h)
		if _, elsewhere := errors.AsType[*hub.Elsewhere](err); elsewhere || ctx.Err() != nil {
			return nil
		}
		if next.Problem = ""; err != nil {
			next = h
			next.Problem = strings.Join(append([]string{err.Error()}, hint.Of(err)...), "; ")
			c.Log.Warn("a handover is held up", "id", id, "step", h.Step, "error", err)
		}
		crash.Point()
		if err = cmp.Or(err, c.Team.Advance(ctx, h, next)); err != nil {
			return err
		}
	}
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
			err = eachSandbox(desk, func(name string) error { return freeze(ctx, desk, name) })
		}
	case team.BackUp:
		h.Step = team.Forget
		h.Checksum, err = c.backUp(ctx, desk, h)
	case team.Forget:
		h.Step, err = team.HandOver, cmp.Or(forgetSecrets(desk), c.dropDrafts(h))
	case team.Purge:
		h.Step, err = team.Purged, eachSandbox(desk, func(name string) error {
			return desk.Client.Remove(ctx, name, hutch.RemoveOptions{Force: true})
		})
	default:
		err = fmt.Errorf("the step %q is a newer hutchd's", h.Step)
	}
	return h, cmp.Or(err, desk.MirrorAll(ctx))
}

// eachSandbox goes on past a failure, and counts a damaged record as one.
func eachSandbox(desk *hub.Hub, do func(name string) error) (failed error) {
	for _, folder := range desk.Host.Store.Folders() {
		if !folder.IsLasting() {
			continue
		}
		spec, err := folder.Spec()
		if err == nil {
			err = do(spec.Name)
		}
		if err != nil {
			failed = cmp.Or(failed, fmt.Errorf("%.200q: %w", cmp.Or(spec.Name, folder.Name()), err))
		}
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
