package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"sync"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/vault"
)

// mirrored has, by the key of each folder that the database knows, its Stamp as it was then.
type mirrored struct {
	sync.Mutex
	stamps map[string]string
}

// movable is all that another replica needs of a sandbox whose files are not on this one's disk.
type movable struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	// Records is empty if there are only secrets, for a sandbox that has yet to be made.
	Records store.Records `json:"records"`
	Secrets []vault.Entry `json:"secrets"`
}

const movableVersion = 1

func (h *Hub) sealedName(folder string) string { return "sandbox/" + h.Member + "/" + folder }

// Mirror returns once the database knows a sandbox as this desk does, if there are replicas.
func (h *Hub) Mirror(ctx context.Context, name string) error {
	if h.replica == nil {
		return nil
	}
	return h.mirror(context.WithoutCancel(ctx), h.Host.Store.Folder(name))
}

// MirrorAll is Mirror for each, and for those that have gone.
func (h *Hub) MirrorAll(ctx context.Context) error {
	if h.replica == nil {
		return nil
	}
	h.mirrored.Lock()
	keys := maps.Clone(h.mirrored.stamps)
	h.mirrored.Unlock()
	for _, folder := range h.Host.Store.Folders() {
		keys[folder.Key()] = ""
	}
	var failed error
	for key := range keys {
		err := h.mirror(ctx, h.Host.Store.FolderByKey(key))
		if failed = cmp.Or(failed, err); hint.Is(err, hint.Unavailable) {
			break
		}
	}
	return failed
}

func (h *Hub) mirrorDesks(ctx context.Context) (err error) {
	for _, d := range h.Desks() {
		err = cmp.Or(err, d.MirrorAll(ctx))
	}
	return err
}

func (h *Hub) mirror(ctx context.Context, folder store.Folder) error {
	h.mirrored.Lock()
	defer h.mirrored.Unlock()
	key, stamp := folder.Key(), folder.Stamp()
	if stamp == h.mirrored.stamps[key] {
		return nil
	}
	record := h.readMovable(folder)
	err := h.DB.Transact(ctx, func(ctx context.Context, tx database.Querier) error {
		// This also keeps the lease from passing on until the transaction has ended.
		if held, err := database.Changed(ctx, tx, `UPDATE leases SET replica = $1 WHERE replica = $1 AND member = $2`, h.replica.id, h.Member); err != nil || !held {
			return cmp.Or(err, unavailable("your sandboxes have moved to another replica"))
		}
		statement, args := `INSERT INTO sandboxes VALUES ($1, $2, $3) ON CONFLICT (member, folder) DO UPDATE SET moves = $3`, []any{h.Member, key, record != nil}
		if stamp == "" {
			statement, args = `DELETE FROM sandboxes WHERE member = $1 AND folder = $2`, args[:2]
		}
		if _, err := tx.ExecContext(ctx, statement, args...); err != nil {
			return err
		}
		if record == nil {
			return h.Keyring.Remove(ctx, tx, h.sealedName(key))
		}
		return h.Keyring.Put(ctx, tx, h.sealedName(key), record)
	})
	if err == nil && stamp == "" {
		delete(h.mirrored.stamps, key)
	} else if err == nil {
		h.mirrored.stamps[key] = stamp
	}
	return err
}

// readMovable returns nil for a sandbox that is bound to this disk, as one that cannot be read is.
func (h *Hub) readMovable(folder store.Folder) []byte {
	v := vault.Vault{Store: h.Host.Store}
	spec, err := folder.AnySpec()
	if errors.Is(err, fs.ErrNotExist) {
		spec.Name, err = v.SandboxIn(folder)
	} else if !keeper.OutlivesMachine(spec.Policy.Backend) {
		return nil
	}
	records, recordsErr := folder.Records()
	secrets, secretsErr := v.Entries(vault.Sandbox(h.Host.Store, spec.Name))
	if cmp.Or(err, recordsErr, secretsErr) != nil {
		return nil
	}
	record, _ := json.Marshal(movable{movableVersion, spec.Name, records, secrets})
	return record
}

// takeOver makes the state folder as the database has it, if the desk was last at another place.
// It returns the sandboxes that were running there.
func (h *Hub) takeOver(ctx context.Context, from string) (running []string, err error) {
	if h.replica == nil {
		return nil, nil
	}
	keys, err := database.List(ctx, h.DB, database.Text, `SELECT folder FROM sandboxes WHERE member = $1`, h.Member)
	if err != nil {
		return nil, err
	}
	h.mirrored.stamps = map[string]string{}
	for _, key := range keys {
		h.mirrored.stamps[key] = "unknown"
	}
	if from == h.replica.place {
		return nil, nil
	}
	for _, folder := range h.Host.Store.Folders() {
		// What is left from when this replica last kept the desk.
		if h.readMovable(folder) != nil {
			if err := lasting.Abandon(ctx, folder); err != nil {
				return nil, err
			}
		}
	}
	for _, key := range keys {
		name, wasRunning, err := h.writeMovable(ctx, key)
		if err != nil {
			return nil, err
		} else if wasRunning {
			running = append(running, name)
		}
	}
	_, err = h.DB.ExecContext(ctx, `UPDATE leases SET place = $1 WHERE replica = $2 AND member = $3`, h.replica.place, h.replica.id, h.Member)
	return running, err
}

func (h *Hub) writeMovable(ctx context.Context, key string) (name string, wasRunning bool, err error) {
	data, err := h.Keyring.Get(ctx, h.DB, h.sealedName(key))
	if err != nil {
		return "", false, err
	}
	var m movable
	if json.Unmarshal(data, &m) != nil || m.Version > movableVersion {
		return "", false, unavailable("a sandbox's record is missing, or was written by a newer hutchd")
	}
	folder := h.Host.Store.Folder(m.Name)
	if err := cmp.Or(vault.Vault{Store: h.Host.Store}.Set(vault.Sandbox(h.Host.Store, m.Name), m.Secrets...), folder.WriteRecords(m.Records)); err != nil {
		return "", false, err
	}
	state, err := folder.State()
	return m.Name, state.Running && folder.IsLasting(), err
}

// mirrorAfter covers what a request may have changed. One with a sandbox's own token changes no record.
func (h *Hub) mirrorAfter(r *http.Request) error {
	if name := r.PathValue("name"); name != "" {
		return h.Mirror(r.Context(), name)
	} else if r.Header.Get("X-Access-Token") != "" {
		return nil
	}
	return h.MirrorAll(context.WithoutCancel(r.Context()))
}
