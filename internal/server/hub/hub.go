// Package hub is what every part of hutchd shares: the sandboxes, the database, credentials, the operator's
// policy, and a router on which no route can be added without a way to authenticate it.
package hub

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	"github.com/prometheus/client_golang/prometheus"
	_ "modernc.org/sqlite" // the driver

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

// Settings are the operator's.
type Settings struct {
	// Options say where the sandboxes are.
	Options hutch.Options
	// PolicyFile is laid under each sandbox that is made through the server, and bounds what a caller may choose.
	PolicyFile string
	// Permits name what callers may choose beyond that.
	Permits      []string
	MaxSandboxes int
}

// Hub is safe for concurrent use.
type Hub struct {
	// Client knows no limit: check what a caller asks with Rules.
	Client *hutch.Client
	Host   keeper.Host
	DB     *sql.DB
	Rules  Rules
	Log    *slog.Logger
	// Registry has the metrics.
	Registry *prometheus.Registry
	// URL is the dashboard's. PreviewDomain, which may have a port, is what previews are beneath. Both are set before any route.
	URL           *url.URL
	PreviewDomain string
	// PreviewToken returns the E2B-Traffic-Access-Token of the sandbox that now has a name. PreviewAllowed is false
	// for one that a preview must not wake. Either may be nil.
	PreviewToken   func(sandbox string) (token string, ok bool)
	PreviewAllowed func(sandbox string) bool
	// Closing ends when the server begins to shut down. Streams and background work should end with it.
	Closing context.Context

	close  context.CancelFunc
	find   *sql.Stmt
	room   room
	leases leases
	router
}

//go:embed migrations/*.sql
var migrations embed.FS

// Open makes the database, or brings it up to date.
func Open(settings Settings, log *slog.Logger) (h *Hub, err error) {
	h = &Hub{Log: log, Registry: prometheus.NewRegistry(), room: room{most: settings.MaxSandboxes, making: map[string]int{}}}
	options := settings.Options
	options.Local, options.Notify = true, func(notice string) { log.Info("notice", "text", notice) }
	if h.Client, err = hutch.Open(options); err != nil {
		return nil, err
	}
	state, err := store.Open(cmp.Or(options.StateDir, store.DefaultDir(keeper.HomeDir())))
	if err != nil {
		return nil, err
	}
	h.Host = keeper.NewHost(state, options.Program, verify.FirstUse)
	if h.Rules, err = readRules(h, settings); err != nil {
		return nil, err
	}
	if h.DB, err = openDatabase(filepath.Join(state.Dir, "server")); err != nil {
		return nil, hint.Wrap(fmt.Errorf("open the database in %s: %w", state.Dir, err), "it holds only keys and timers: moved away, it is made anew, and no sandbox is lost")
	}
	if h.find, err = h.DB.Prepare(findQuery); err != nil {
		h.DB.Close()
		return nil, err
	}
	h.Closing, h.close = context.WithCancel(context.Background())
	h.init(h)
	return h, nil
}

func openDatabase(dir string) (*sql.DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	name := url.URL{Scheme: "file", Path: filepath.ToSlash(filepath.Join(dir, "hutchd.db")), OmitHost: true,
		RawQuery: "_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	// SQLite's own wait for a lock sleeps for milliseconds.
	db.SetMaxOpenConns(1)
	files, _ := fs.Sub(migrations, "migrations")
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	var current, newest int64
	if err == nil {
		current, newest, err = provider.GetVersions(context.Background())
	}
	if err == nil && current > newest {
		err = errors.New("it was written by a newer hutchd")
	}
	if err == nil {
		_, err = provider.Up(context.Background())
	}
	if err != nil {
		db.Close()
	}
	return db, err
}

// BeginClosing ends Closing.
func (h *Hub) BeginClosing() { h.close() }

// Close leaves every sandbox running.
func (h *Hub) Close() error {
	h.close()
	return h.DB.Close()
}

// Sandbox is for what package hutch does not offer.
func (h *Hub) Sandbox(name string) lasting.Sandbox {
	return lasting.Sandbox{Host: h.Host, Name: name, Notify: func(string) {}}
}

// Create makes a sandbox with a caller's policy, within the operator's.
func (h *Hub) Create(ctx context.Context, name string, asked hutch.Policy, options hutch.CreateOptions) error {
	whole, err := h.Rules.Whole(ctx, name, asked, options.Seed)
	if err != nil {
		return err
	}
	release, err := h.Reserve(name)
	if err != nil {
		return err
	}
	defer release()
	return h.For(ctx).Create(ctx, name, whole, options)
}
