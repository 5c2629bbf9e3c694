package hub

import (
	"cmp"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/hutch/hutch"
)

// renewEvery is the least time between two writes that renew one lease. Each write allows for use until the next,
// so after a restart a lease may end late, but never early.
const renewEvery = 5 * time.Minute

// leases has the recent use of each sandbox.
type leases struct {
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
	h.leases.Lock()
	defer h.leases.Unlock()
	if u := h.leases.used[sandbox]; u != nil {
		*u = use{open: u.open} // the rest was of another lease
	}
	_, err = h.DB.Exec(`INSERT INTO leases VALUES ($1, $2, $3, $4) ON CONFLICT (sandbox) DO UPDATE SET born = $2, seconds = $3, due = $4`,
		sandbox, spec.Created.UnixNano(), int64(term.Seconds()), time.Now().Add(term).Unix())
	return err
}

// Hold keeps a lease from running out, until the result is called.
func (h *Hub) Hold(sandbox string) (release func()) {
	count := func(change int) {
		h.leases.Lock()
		defer h.leases.Unlock()
		if h.leases.used == nil {
			h.leases.used = map[string]*use{}
		}
		u := cmp.Or(h.leases.used[sandbox], &use{})
		h.leases.used[sandbox], u.open, u.last = u, u.open+change, time.Now()
	}
	count(1)
	return func() { count(-1) }
}

// EndLeases removes the sandboxes whose time is up, until the server closes.
func (h *Hub) EndLeases() {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-h.Closing.Done():
			return
		case <-tick:
			if err := h.endLeases(); err != nil && h.Closing.Err() == nil {
				h.Log.Error("end leases", "error", err)
			}
		}
	}
}

// recordUse brings the database up to date with what has been held.
func (h *Hub) recordUse(now time.Time) error {
	h.leases.Lock()
	defer h.leases.Unlock()
	for sandbox, u := range h.leases.used {
		mayWrite := now.Sub(u.renewed) >= renewEvery
		switch {
		case u.open == 0 && u.term > 0 && now.Sub(u.last) > u.term:
			if _, err := h.DB.Exec(`UPDATE leases SET due = 0 WHERE sandbox = $1`, sandbox); err != nil {
				return err
			}
			delete(h.leases.used, sandbox)
		case mayWrite && (u.open > 0 || u.last.After(u.renewed)):
			var seconds int64
			err := h.DB.QueryRow(`UPDATE leases SET due = $1 + seconds WHERE sandbox = $2 RETURNING seconds`, now.Add(renewEvery).Unix(), sandbox).Scan(&seconds)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			u.renewed, u.term = now, time.Duration(seconds)*time.Second
		case mayWrite && u.term == 0:
			delete(h.leases.used, sandbox)
		}
	}
	return nil
}

func (h *Hub) endLeases() error {
	now := time.Now()
	if err := h.recordUse(now); err != nil {
		return err
	}
	for {
		var sandbox string
		var born int64
		if err := h.DB.QueryRow(`SELECT sandbox, born FROM leases WHERE due < $1 LIMIT 1`, now.Unix()).Scan(&sandbox, &born); errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if spec, err := h.Sandbox(sandbox).Spec(); err == nil && spec.Created.UnixNano() == born {
			err := cmp.Or(h.Client.Stop(h.Closing, sandbox), h.Client.Remove(h.Closing, sandbox, hutch.RemoveOptions{}))
			h.Log.Info("lease ended", "sandbox", sandbox, "error", err)
		}
		if h.Closing.Err() != nil {
			return nil
		}
		if _, err := h.DB.Exec(`DELETE FROM leases WHERE sandbox = $1 AND born = $2`, sandbox, born); err != nil {
			return err
		}
	}
}
