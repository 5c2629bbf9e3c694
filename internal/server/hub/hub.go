// Package hub is what every part of hutchd shares: the sandboxes, the database, credentials, the operator's
// policy, and a router on which no route can be added without a way to authenticate it.
//
// The operator and each member have a desk: a Hub on a state folder of their own, which cannot name another's sandbox.
// The Hub that Open returns is the front. It finds the desk for a request, here or on another replica.
package hub

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/lasting"
	"github.com/hutch/hutch/internal/server/database"
	"github.com/hutch/hutch/internal/server/keyring"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

// Settings are the operator's.
type Settings struct {
	// Options say where the sandboxes are.
	Options hutch.Options
	// PolicyFile is laid under each sandbox that is made through the server, and bounds what a caller may choose.
	PolicyFile string
	// Permits name what the operator's own keys may choose beyond that.
	Permits []string
	// MaxSandboxes is for each desk.
	MaxSandboxes int
	// Database is PostgreSQL's address. KeyFile seals the server's vault. By default these and BackupDir are in the state folder.
	Database, KeyFile, BackupDir string
	// MustExist refuses to make SQLite's file.
	MustExist bool
}

// Common is the same for the front and for every desk.
type Common struct {
	Settings Settings
	DB       *database.DB
	Team     *team.Team
	Keyring  *keyring.Keyring
	Log      *slog.Logger
	// Registry has the metrics.
	Registry *prometheus.Registry
	// URL is the dashboard's. PreviewDomain, which may have a port, is what previews are beneath. Both are set before any route.
	URL           *url.URL
	PreviewDomain string
	Front         *Hub

	desks desks
	// replica is nil for a server that is alone.
	replica *replica
	guard
}

// Hub is safe for concurrent use.
type Hub struct {
	*Common
	// Member is whose desk it is, or "" for the operator's and for the front.
	Member string
	// Client knows no limit: check what a caller asks with Rules.
	Client *hutch.Client
	Host   keeper.Host
	// PreviewToken returns the E2B-Traffic-Access-Token of the sandbox that now has a name. PreviewAllowed is false
	// for one that a preview must not wake. Either may be nil.
	PreviewToken   func(sandbox string) (token string, ok bool)
	PreviewAllowed func(sandbox string) bool
	// Dress, if set, returns the variables that a sandbox should have in the place of env. It is asked before
	// one is made, and by Refit.
	Dress func(ctx context.Context, sandbox string, env []string) ([]string, error)
	// Closing ends when the server begins to shut down, or the desk closes. Streams and background work should end with it.
	Closing context.Context

	close context.CancelFunc
	rules atomic.Pointer[Rules]
	room  room
	terms terms
	router
	desk
}

// Open makes the database, or brings it up to date.
func Open(settings Settings, log *slog.Logger) (*Hub, error) {
	state, err := store.Open(cmp.Or(settings.Options.StateDir, store.DefaultDir(keeper.HomeDir())))
	if err != nil {
		return nil, err
	}
	c := &Common{Settings: settings, Log: log, Registry: prometheus.NewRegistry()}
	if c.Front, err = c.newHub(context.Background(), state.Dir, ""); err != nil {
		return nil, err
	}
	h := c.Front
	rules, err := readRules(h, settings)
	if err != nil {
		return nil, err
	}
	h.rules.Store(&rules)
	if err := h.checkDatabaseIsMeant(); err != nil {
		return nil, err
	}
	if c.DB, err = database.Open(settings.Database, h.ServerDir()); err != nil {
		return nil, err
	}
	if err := c.openTeam(); err != nil {
		c.DB.Close()
		return nil, err
	}
	c.init(c.Registry)
	return h, nil
}

// checkDatabaseIsMeant keeps a flag that was forgotten from making a new one.
func (h *Hub) checkDatabaseIsMeant() error {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(h.ServerDir(), name))
		return err == nil
	}
	switch {
	case h.Settings.Database != "" || has(database.File):
		return nil
	case has(placeFile):
		return hint.Wrap(fmt.Errorf("%s is that of a server on PostgreSQL", h.ServerDir()), "give its --database; to begin anew on SQLite, delete the file "+placeFile+" there")
	case h.Settings.MustExist:
		return hint.Wrap(fmt.Errorf("there is no database in %s", h.ServerDir()), "give the server's HUTCH_HOME or --database")
	}
	return nil
}

func (c *Common) openTeam() (err error) {
	ctx := c.Front.Closing
	if c.Keyring, err = keyring.Open(ctx, c.DB, cmp.Or(c.Settings.KeyFile, filepath.Join(c.Front.ServerDir(), "keys")), c.Settings.KeyFile == ""); err != nil {
		return err
	}
	auditKey, err := c.Keyring.Secret(ctx, "audit")
	if err == nil {
		c.Team, err = team.Open(c.DB, auditKey)
	}
	return err
}

func (c *Common) newHub(parent context.Context, stateDir, member string) (h *Hub, err error) {
	h = &Hub{Common: c, Member: member, room: room{making: map[string]int{}}}
	options := c.Settings.Options
	options.StateDir, options.Local = stateDir, true
	options.Notify = func(notice string) { c.Log.Info("notice", "text", notice) }
	if h.Client, err = hutch.Open(options); err != nil {
		return nil, err
	}
	h.Host = keeper.NewHost(&store.Store{Dir: stateDir}, options.Program, verify.FirstUse)
	h.Closing, h.close = context.WithCancel(parent)
	return h, nil
}

// ServerDir has hutchd's own files.
func (h *Hub) ServerDir() string { return filepath.Join(h.Host.Store.Root(), "server") }

// Rules returns those of this moment.
func (h *Hub) Rules() *Rules { return h.rules.Load() }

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
	whole, err := h.Rules().Whole(ctx, name, asked, options.Seed)
	if err != nil {
		return err
	}
	release, err := h.Reserve(name)
	if err != nil {
		return err
	}
	defer release()
	return h.Make(ctx, name, whole, options)
}

// Make is Create for a policy that has been checked, and it takes no place in the quota.
func (h *Hub) Make(ctx context.Context, name string, whole hutch.Policy, options hutch.CreateOptions) (err error) {
	if h.Dress != nil && store.CheckName(name) == nil && !h.Host.Store.Folder(name).IsLasting() {
		if whole.Env, err = h.Dress(ctx, name, whole.Env); err != nil {
			return err
		}
	}
	if err := h.For(ctx).Create(ctx, name, whole, options); err != nil {
		return err
	}
	return h.Mirror(ctx, name)
}

// Fork makes a stopped duplicate.
func (h *Hub) Fork(ctx context.Context, name, newName string) error {
	release, err := h.Reserve(newName)
	if err != nil {
		return err
	}
	defer release()
	if err := h.For(ctx).Fork(ctx, name, newName); err != nil {
		return err
	}
	return h.Refit(ctx, newName)
}

// Names lists the desk's lasting sandboxes whose records can be read.
func (h *Hub) Names() (names []string) {
	for _, folder := range h.Host.Store.Folders() {
		if spec, err := folder.Spec(); err == nil {
			names = append(names, spec.Name)
		}
	}
	slices.Sort(names)
	return names
}
