package hub

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/server/team"
)

// Every calls do until the server closes, with a pause between calls.
func (h *Hub) Every(pause time.Duration, doing string, do func(context.Context) error) {
	for {
		select {
		case <-h.Closing.Done():
			return
		case <-time.After(pause):
			h.warn(doing, do(h.Closing))
		}
	}
}

// Start opens the desks that have sandboxes, since those have deadlines, and keeps them up until the server closes.
func (h *Hub) Start() error {
	var seq int64
	if err := h.DB.QueryRowContext(h.Closing, `SELECT seq FROM audit_head`).Scan(&seq); err != nil {
		return err
	}
	if h.replica != nil {
		go h.Every(beatEvery, "renew this replica's leases", h.beat)
		go h.Every(beatEvery, "take over from other replicas", h.adoptOrphans)
		go h.Every(time.Second, "copy records to the database", h.mirrorDesks)
	} else if _, err := h.Desk(h.Closing, ""); err != nil {
		return err
	} else {
		go h.openDesks(h.Closing, h.Host.Store.Members())
	}
	go h.Every(time.Second, "end leases", h.endTerms)
	go h.Every(time.Second, "follow the organisations", func(ctx context.Context) (err error) {
		seq, err = h.follow(ctx, seq)
		return err
	})
	go h.Every(time.Hour, "refit the sandboxes", func(ctx context.Context) error {
		for _, d := range h.Desks() {
			d.warn("refit the sandboxes", d.RefitAll(ctx))
			for _, left := range lasting.SweepDrafts(ctx, d.Host) {
				d.warn("remove what a create has left", errors.New(left))
			}
		}
		return nil
	})
	return nil
}

func (h *Hub) openDesks(ctx context.Context, members []string) {
	for _, member := range members {
		if member == "" || team.IsID(member) {
			_, err := h.Desk(ctx, member)
			h.warn("open a desk", err)
		}
	}
}

// follow refreshes the desks of the organisations that have had an act since an entry of the audit trail, and returns the last entry.
func (h *Hub) follow(ctx context.Context, since int64) (int64, error) {
	last, changed := since, map[string]bool{}
	for e, err := range h.Team.Trail.After(ctx, since) {
		if err != nil {
			return since, err
		}
		if last = e.Seq; e.Org != "" && e.Action != "member.sign-in" && !strings.HasPrefix(e.Action, "key.") {
			changed[e.Org] = true
		}
	}
	if len(changed) == 0 {
		return last, nil
	}
	for _, d := range h.Desks() {
		if !changed[d.Rules().Org] {
			continue
		}
		if err := d.refresh(ctx); err != nil {
			d.warn("follow the organisation", err)
			last = since
		}
	}
	return last, nil
}
