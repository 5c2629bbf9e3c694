package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/server/team"
)

const (
	defaultAddress = "127.0.0.1:8790"
	// memoryEach is what an awake sandbox is reckoned to take.
	memoryEach = 256 << 20
	// keyVariable gives a key that is good until it gives another, for a server that a program sets up.
	keyVariable = "HUTCHD_API_KEY"
	// databaseVariable keeps a password off the command line.
	databaseVariable = "HUTCHD_DATABASE"
)

// founders are the commands that may make a database. Another would only report on an empty one.
var founders = []string{"hutchd", "hutchd key", "hutchd link", "hutchd org add"}

type command struct {
	settings  hub.Settings
	listening Listening
	verbose   bool
}

// Commands returns hutchd's command line.
func Commands() *cobra.Command {
	c := &command{}
	root := &cobra.Command{
		Use: "hutchd", Short: "Serve this machine's sandboxes over HTTP", Version: hutch.Version(), Args: cobra.NoArgs, SilenceErrors: true, SilenceUsage: true,
		Long: "Serve the sandboxes that `hutch ls` shows: a dashboard, hutch's own API, and E2B's.\nThey go on when hutchd ends.",
		RunE: c.withHub(c.serve),
	}
	flags := root.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.listening.Address, "listen", defaultAddress, "listen on `HOST:PORT`")
	flags.StringVar(&c.listening.CertFile, "tls-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&c.listening.KeyFile, "tls-key", "", "the `FILE` with its key")
	flags.BoolVar(&c.listening.Insecure, "insecure", false, "allow a public address without TLS")
	root.PersistentFlags().StringVar(&c.listening.URL, "url", "", "the `URL` that callers use, if it is not the address")
	flags.StringVar(&c.listening.PreviewDomain, "preview-domain", "", "serve previews beneath `DOMAIN[:PORT]` (default localhost)")
	flags.StringVar(&c.settings.PolicyFile, "policy", "", "lay `FILE` under every sandbox that a caller makes; its network and limits are ceilings")
	flags.StringSliceVar(&c.settings.Permits, "permit", nil, "let callers choose `WHAT` too: "+strings.Join(hub.Permits(), ", "))
	flags.IntVar(&c.settings.MaxSandboxes, "max-sandboxes", 1000, "make no more for the operator, or for a member, once they have `N`")
	flags.StringVar(&c.listening.TeamFile, "team", "", "let people sign in with the providers in `FILE`")
	flags.StringVar(&c.listening.ReplicaURL, "replica-url", "", "the `URL` at which other replicas reach this one")
	root.PersistentFlags().StringVar(&c.settings.Database, "database", "", "use the PostgreSQL at `URL` (default $"+databaseVariable+", or else SQLite)")
	root.PersistentFlags().StringVar(&c.settings.KeyFile, "key-file", os.Getenv("HUTCHD_KEY_FILE"), "the `FILE` with the keys of the server's vault, the same for all replicas ($HUTCHD_KEY_FILE)")
	root.PersistentFlags().StringVar(&c.settings.BackupDir, "backup-dir", os.Getenv("HUTCHD_BACKUP_DIR"), "keep leavers' backups in `DIR`, which all replicas share ($HUTCHD_BACKUP_DIR)")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "log the dashboard's own requests too")
	root.AddCommand(c.keyCommands()...)
	root.AddCommand(c.teamCommands()...)
	root.AddCommand(&cobra.Command{Use: "version", Short: "Print hutchd's version", Args: cobra.NoArgs, Run: func(*cobra.Command, []string) {
		fmt.Println("hutchd version", root.Version)
	}})
	return root
}

// Main runs it and returns the exit status.
func Main(args []string) int {
	root := Commands()
	root.SetArgs(args)
	status := 2
	root.PersistentPreRun = func(*cobra.Command, []string) { status = 1 }
	err := root.Execute()
	if err == nil {
		return 0
	}
	if fmt.Fprintln(os.Stderr, "hutchd:", err); status == 2 {
		err = hint.Wrap(err, "`hutchd --help` lists what it takes")
	}
	for _, next := range hint.Of(err) {
		fmt.Fprintln(os.Stderr, "hint:", next)
	}
	return status
}

func (c *command) withHub(do func(h *hub.Hub, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		if c.settings.Options.Program, err = findHutch(); err != nil {
			return err
		}
		c.settings.Database = cmp.Or(c.settings.Database, os.Getenv(databaseVariable))
		os.Unsetenv(databaseVariable) // no keeper needs it
		c.settings.MustExist = !slices.Contains(founders, cmd.CommandPath())
		level := map[bool]slog.Level{true: slog.LevelDebug}[c.verbose]
		h, err := hub.Open(c.settings, slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})))
		if err != nil {
			return err
		}
		defer h.Close()
		return do(h, args)
	}
}

// findHutch prefers the one that was installed with this hutchd.
func findHutch() (string, error) {
	self, _ := os.Executable()
	program, err := exec.LookPath(cmp.Or(os.Getenv("HUTCH_BIN"), filepath.Join(filepath.Dir(self), "hutch")))
	if err != nil && os.Getenv("HUTCH_BIN") == "" {
		program, err = exec.LookPath("hutch")
	}
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("find the hutch program: %w", err), "install it beside hutchd, or set HUTCH_BIN")
	}
	return filepath.Abs(program)
}

func (c *command) serve(h *hub.Hub, _ []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	given := os.Getenv(keyVariable)
	if given != "" && (len(given) < 20 || len(given) > 200) {
		return hint.Wrap(errors.New(keyVariable+" must have 20 to 200 characters"), "unset it, and hutchd makes a key")
	}
	os.Unsetenv(keyVariable) // no keeper needs it
	if os.Getenv(config.AwakeVariable) == "" {
		os.Setenv(config.AwakeVariable, fmt.Sprint(min(max(pressure.Total()/memoryEach, 4), 10_000)))
	}
	s, err := Listen(h, c.listening)
	if err != nil {
		return err
	}
	link, err := signInLink(h, h.URL.String())
	keys, keysErr := h.Team.OperatorKeys(ctx)
	key := "as before; `hutchd key` makes another"
	switch err = cmp.Or(err, keysErr); {
	case err != nil:
	case given != "":
		key, err = "$"+keyVariable, h.Team.GrantOperator(ctx, team.Grant{Kind: team.APIKey, Token: given, Name: keyVariable}, true)
	case len(keys) == 0:
		key = team.NewToken()
		err = h.Team.GrantOperator(ctx, team.Grant{Kind: team.APIKey, Token: key, Name: "first"}, false)
	}
	if err != nil {
		return err
	}
	fmt.Printf("hutchd listens at %s\n  Sign in: %s\n  API key: %s\n", h.URL, link, key)
	return s.Serve(ctx)
}
