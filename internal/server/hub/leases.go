package hub

import (
	"cmp"
	"database/sql"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/hutch/hutch"
)

// leases counts the streams that are open to each sandbox.
type leases struct {
	sync.Mutex
	held map[string]int
}

// Lease has a sandbox removed once it has gone so long without a stream. Work that is not merged keeps it, stopped.
func (h *Hub) Lease(sandbox string, term time.Duration) error {
	spec, err := h.Sandbox(sandbox).Spec()
	if err == nil {
		_, err = h.DB.Exec(`INSERT INTO leases VALUES ($1, $2, $3, $4) ON CONFLICT (sandbox) DO UPDATE SET born = $2, seconds = $3, due = $4`,
			sandbox, spec.Created.UnixNano(), int64(term.Seconds()), time.Now().Add(term).Unix())
	}
	return err
}

// Hold keeps a lease from running out, until the result is called.
func (h *Hub) Hold(sandbox string) (release func()) {
	count := func(change int) {
		h.leases.Lock()
		defer h.leases.Unlock()
		if h.leases.held == nil {
			h.leases.held = map[string]int{}
		}
		// At 0 it stays, until the next round has renewed it.
		h.leases.held[sandbox] += change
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

func (h *Hub) endLeases() error {
	h.leases.Lock()
	used := maps.Clone(h.leases.held)
	maps.DeleteFunc(h.leases.held, func(_ string, count int) bool { return count == 0 })
	h.leases.Unlock()
	now := time.Now().Unix()
	for sandbox := range used {
		if _, err := h.DB.Exec(`UPDATE leases SET due = $1 + seconds WHERE sandbox = $2`, now, sandbox); err != nil {
			return err
		}
	}
	for {
		var sandbox string
		var born int64
		if err := h.DB.QueryRow(`SELECT sandbox, born FROM leases WHERE due < $1 LIMIT 1`, now).Scan(&sandbox, &born); errors.Is(err, sql.ErrNoRows) {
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
