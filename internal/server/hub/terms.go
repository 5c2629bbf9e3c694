package hub

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/store"
)

// renewEvery is the least time between two writes that renew one lease. Each write allows for use until the next,
// so after a restart a lease may end late, but never early.
const renewEvery = 5 * time.Minute

// terms has the recent use of each sandbox.
type terms struct {
	sync.Mutex
	used map[string]*use
}

type use struct {
	open          int
	last, renewed time.Time
	// term is 0 if the sandbox has no lease.
	term time.Duration
}

// Lease has a sandbox removed once it has gone so long without a stream. Work that is not merged keeps it, stopped.
func (h *Hub) Lease(sandbox string, term time.Duration) error {
	spec, err := h.Sandbox(sandbox).Spec()
	if err != nil {
		return err
	}
	h.terms.Lock()
	defer h.terms.Unlock()
	if u := h.terms.used[sandbox]; u != nil {
		*u = use{open: u.open} // the rest was of another lease
	}
	_, err = h.DB.Exec(`INSERT INTO terms VALUES ($5, $1, $2, $3, $4) ON CONFLICT (member, sandbox) DO UPDATE SET born = $2, seconds = $3, due = $4`,
		sandbox, spec.Created.UnixNano(), int64(term.Seconds()), time.Now().Add(term).Unix(), h.Member)
	return err
}

// Hold keeps a lease from running out, until the result is called.
func (h *Hub) Hold(sandbox string) (release func()) {
	if store.CheckName(sandbox) != nil { // the database might refuse it, every second
		return func() {}
	}
	count := func(change int) {
		h.terms.Lock()
		defer h.terms.Unlock()
		if h.terms.used == nil {
			h.terms.used = map[string]*use{}
		}
		u := cmp.Or(h.terms.used[sandbox], &use{})
		h.terms.used[sandbox], u.open, u.last = u, u.open+change, time.Now()
	}
	count(1)
	return func() { count(-1) }
}

// recordUse brings the database up to date with what has been held.
func (h *Hub) recordUse(now time.Time) error {
	h.terms.Lock()
	defer h.terms.Unlock()
	for sandbox, u := range h.terms.used {
		mayWrite := now.Sub(u.renewed) >= renewEvery
		switch {
		case u.open == 0 && u.term > 0 && now.Sub(u.last) > u.term:
			if _, err := h.DB.Exec(`UPDATE terms SET due = 0 WHERE sandbox = $1 AND member = $2`, sandbox, h.Member); err != nil {
				return err
			}
			delete(h.terms.used, sandbox)
		case mayWrite && (u.open > 0 || u.last.After(u.renewed)):
			var seconds int64
			err := h.DB.QueryRow(`UPDATE terms SET due = $1 + seconds WHERE sandbox = $2 AND member = $3 RETURNING seconds`, now.Add(renewEvery).Unix(), sandbox, h.Member).Scan(&seconds)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			u.renewed, u.term = now, time.Duration(seconds)*time.Second
		case mayWrite && u.term == 0:
			delete(h.terms.used, sandbox)
		}
	}
	return nil
}

// endTerms removes the sandboxes whose time is up, at the desks that are here.
func (h *Hub) endTerms(ctx context.Context) error {
	now, here := time.Now(), map[string]*Hub{}
	for _, d := range h.Desks() {
		if err := d.recordUse(now); err != nil {
			d.warn("renew leases", err)
		} else {
			here[d.Member] = d
		}
	}
	type term struct {
		member, sandbox string
		born            int64
	}
	due, err := database.List(ctx, h.DB, func(row database.Scanner) (t term, err error) {
		err = row.Scan(&t.member, &t.sandbox, &t.born)
		return t, err
	}, `SELECT member, sandbox, born FROM terms WHERE due < $1`, now.Unix())
	for _, t := range due {
		d := here[t.member]
		if d == nil || d.Closing.Err() != nil {
			continue
		}
		// Ending the others has taken time, in which this one may have come into use.
		if d.terms.usedSince(t.sandbox, now) {
			continue
		}
		if spec, err := d.Sandbox(t.sandbox).Spec(); err == nil && spec.Created.UnixNano() == t.born {
			err := cmp.Or(d.Client.Stop(ctx, t.sandbox), d.Client.Remove(ctx, t.sandbox, hutch.RemoveOptions{}))
			h.Log.Info("lease ended", "sandbox", t.sandbox, "member", t.member, "error", err)
		}
		if _, err := h.DB.ExecContext(ctx, `DELETE FROM terms WHERE member = $1 AND sandbox = $2 AND born = $3`, t.member, t.sandbox, t.born); err != nil {
			return err
		}
	}
	return err
}

func (t *terms) usedSince(sandbox string, then time.Time) bool {
	t.Lock()
	defer t.Unlock()
	u := t.used[sandbox]
	return u != nil && (u.open > 0 || u.last.After(then))
}
