package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/filelock"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/store"
)

// A replica's leases end when the database has not heard from it for leaseSeconds, by the database's own clock.
// It gives them up by itself before that.
const (
	beatEvery    = 2 * time.Second
	giveUpAfter  = 8 * time.Second
	leaseSeconds = 10
)

// forwardedHeader keeps a request from going round.
const forwardedHeader = "Hutch-Forwarded"

// isDead is true of the row of a lease.
var isDead = fmt.Sprintf(`leases.replica NOT IN (SELECT id FROM replicas WHERE seen > unixepoch() - %d)`, leaseSeconds)

// mayTake is true of a lease that the replica $1, whose place is $2, may have. Files on another's disk would be stranded.
var mayTake = `(leases.replica = $1 OR ` + isDead + ` AND (leases.place = $2 OR NOT EXISTS (SELECT 1 FROM sandboxes WHERE sandboxes.member = leases.member AND NOT moves)))`

// replica is this server, as one of several on a database.
type replica struct {
	// id is this process's, and place its state folder's.
	id, place, url string
	transport      *http.Transport
	held           io.Closer
	// renewed is when the last beat that succeeded began.
	renewed atomic.Pointer[time.Time]
}

// Replicate makes this server one of several, which the others reach at address. It must come before Start.
func (h *Hub) Replicate(address string, trust *tls.Config) error {
	if to, err := url.Parse(address); err != nil || to.Host == "" || to.Path != "" || to.Scheme != "http" && to.Scheme != "https" {
		return hint.Wrap(fmt.Errorf("--replica-url cannot be %.200q", address), "write it like http://10.0.0.5:8790")
	}
	place, err := h.place()
	if err != nil {
		return err
	}
	h.replica = &replica{id: rand.Text(), place: place, url: address, transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: 3 * time.Second}).DialContext, TLSClientConfig: trust,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute, DisableCompression: true,
	}}
	h.replica.renewed.Store(new(time.Now()))
	if h.replica.held, err = store.Lock(h.lockOf(h.replica.id)); err != nil {
		return err
	}
	if _, err := h.DB.Exec(`DELETE FROM replicas WHERE seen < unixepoch() - 86400`); err != nil {
		return err
	}
	return cmp.Or(h.buryNeighbours(h.Closing), h.beat(h.Closing))
}

// lockOf is held for as long as a replica with this state folder lives.
func (h *Hub) lockOf(id string) string {
	return filepath.Join(h.ServerDir(), "replicas", filepath.Base(id))
}

// buryNeighbours ends the leases of those that had this state folder and have died, which need not run out.
func (h *Hub) buryNeighbours(ctx context.Context) error {
	ids, err := database.List(ctx, h.DB, database.Text, `SELECT id FROM replicas WHERE place = $1 AND id <> $2`, h.replica.place, h.replica.id)
	for _, id := range ids {
		if held, lockErr := filelock.Hold(h.lockOf(id), filelock.Exclusive|filelock.NoWait); lockErr == nil {
			held.Close()
			_, err = h.DB.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1`, id)
			_ = os.RemoveAll(h.lockOf(id)) // it is only litter
		}
	}
	return err
}

// placeFile names the state folder, which replicas on one machine may share.
const placeFile = "place"

func (h *Hub) place() (string, error) {
	held, err := store.Lock(h.ServerDir())
	if err != nil {
		return "", err
	}
	defer held.Close()
	path := filepath.Join(h.ServerDir(), placeFile)
	place, err := hostpath.ReadFile(path, 100)
	if errors.Is(err, fs.ErrNotExist) {
		place = []byte(rand.Text())
		err = hostpath.WriteDurably(path, place)
	}
	return string(place), err
}

func unavailable(why string) error {
	return hint.Because(hint.Unavailable, errors.New(why), "try again in a few seconds; no sandbox is lost")
}

func (r *replica) checkAlive() error {
	if r != nil && time.Since(*r.renewed.Load()) > giveUpAfter {
		return unavailable("this replica has lost touch with its database")
	}
	return nil
}

func (h *Hub) beat(ctx context.Context) error {
	r, began := h.replica, time.Now()
	ctx, cancel := context.WithTimeout(ctx, giveUpAfter/2)
	defer cancel()
	unbroken, err := database.Changed(ctx, h.DB, `UPDATE replicas SET seen = unixepoch() WHERE id = $1 AND seen > unixepoch() - $2`, r.id, leaseSeconds)
	// Another may have taken over. The database knows that even if this machine's clock has stood still.
	if r.checkAlive() != nil || err == nil && !unbroken {
		r.renewed.Store(new(time.Time))
		h.closeDesks()
	}
	if err == nil && !unbroken {
		_, err = h.DB.ExecContext(ctx, `INSERT INTO replicas VALUES ($1, $2, $3, unixepoch()) ON CONFLICT (id) DO UPDATE SET seen = unixepoch()`, r.id, r.url, r.place)
	}
	if err == nil {
		r.renewed.Store(&began)
	}
	return err
}

// Resign lets the other replicas take over at once. It comes after the last request.
func (h *Hub) Resign() {
	if h.replica == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), database.Patience)
	defer cancel()
	if err := h.mirrorDesks(ctx); err != nil {
		h.Log.Warn("copy records to the database", "error", err)
	}
	_, _ = h.DB.ExecContext(ctx, `DELETE FROM replicas WHERE id = $1`, h.replica.id) // or else its leases run out
	h.replica.held.Close()
	_ = os.RemoveAll(h.lockOf(h.replica.id))
}

// claim takes the lease on a member's sandboxes, and returns the place that had them.
func (h *Hub) claim(ctx context.Context, member string) (from string, err error) {
	r := h.replica
	if r == nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, database.Patience)
	defer cancel()
	holder := func() ([]string, error) {
		return database.List(ctx, h.DB, database.Text, `SELECT url FROM leases JOIN replicas ON id = replica WHERE member = $1 AND id <> $2 AND NOT `+isDead, member, r.id)
	}
	urls, err := holder()
	if err == nil && len(urls) == 0 {
		var places []string
		places, err = database.List(ctx, h.DB, database.Text,
			`INSERT INTO leases VALUES ($3, $1, $2) ON CONFLICT (member) DO UPDATE SET replica = $1 WHERE `+mayTake+` RETURNING place`, r.id, r.place, member)
		if err != nil || len(places) > 0 {
			return cmp.Or(places...), err
		}
		urls, err = holder()
	}
	if err != nil {
		return "", err
	} else if len(urls) > 0 {
		return "", &Elsewhere{urls[0]}
	}
	return "", hint.Because(hint.Unavailable, errors.New("the sandboxes are on the disk of a replica that is down"), "they are back when it is, or another that has its state folder")
}

// adoptOrphans opens the desks of replicas that have died, and those that this one gave up.
func (h *Hub) adoptOrphans(ctx context.Context) error {
	if err := h.buryNeighbours(ctx); err != nil {
		return err
	}
	members, err := database.List(ctx, h.DB, database.Text, `SELECT member FROM leases WHERE `+mayTake, h.replica.id, h.replica.place)
	h.openDesks(ctx, slices.DeleteFunc(members, func(member string) bool {
		found, known := h.desks.seats.Load(member)
		return known && found.(*seat).hub.Load() != nil
	}))
	return err
}

// forward has another replica answer, which authenticates the request for itself.
func (h *Hub) forward(address string, w *response, r *http.Request) (failed error) {
	to, err := url.Parse(address)
	if err != nil || w.forwarded {
		return unavailable("your sandboxes are moving to another replica")
	}
	own := w.Header().Clone()
	clear(w.Header())
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy := httputil.ReverseProxy{
		Transport: h.replica.transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(h.Log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = to.Scheme, to.Host, p.In.URL.RawQuery
			p.Out.Header.Set(forwardedHeader, "1")
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			maps.Copy(w.Header(), own)
			if failed = err; StatusOf(err) != http.StatusRequestEntityTooLarge {
				failed = unavailable("the replica that keeps the sandboxes does not answer; another takes over unless they are on its disk")
			}
		},
	}
	proxy.ServeHTTP(w, r)
	return failed
}

// HasOthers reports whether a replica with another state folder has been seen within a day.
func (h *Hub) HasOthers(ctx context.Context, q database.Querier) (bool, error) {
	if h.replica == nil {
		return false, nil
	}
	others, err := database.List(ctx, q, database.Text, `SELECT id FROM replicas WHERE place <> $1 LIMIT 1`, h.replica.place)
	return len(others) > 0, err
}
