package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/config"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/pressure"
	"github.com/hutch/hutch/internal/server/hub"
	"github.com/hutch/hutch/internal/store"
)

const (
	defaultAddress = "127.0.0.1:8790"
	// signInFor is how long a link works.
	signInFor = 24 * time.Hour
	// operator names each link, and the session that it begins.
	operator = "dashboard"
	// memoryEach is what an awake sandbox is reckoned to take.
	memoryEach = 256 << 20
	// keyVariable gives a key that is good until it gives another, for a server that a program sets up.
	keyVariable = "HUTCHD_API_KEY"
)

type command struct {
	settings  hub.Settings
	listening Listening
	verbose   bool
}

// Main runs hutchd's command line and returns the exit status.
func Main(args []string) int {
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
	flags.IntVar(&c.settings.MaxSandboxes, "max-sandboxes", 1000, "make no more once there are `N`")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "log the dashboard's own requests too")
	root.AddCommand(
		&cobra.Command{Use: "key [NAME]", Short: "Make an API key", Args: cobra.MaximumNArgs(1), RunE: c.withHub(newKey)},
		&cobra.Command{Use: "keys", Short: "List the API keys", Args: cobra.NoArgs, RunE: c.withHub(listKeys)},
		&cobra.Command{Use: "revoke NAME", Short: "End the API keys with a name", Args: cobra.ExactArgs(1), RunE: c.withHub(revoke)},
		&cobra.Command{Use: "link", Short: "Make a link that signs in to the dashboard", Args: cobra.NoArgs, RunE: c.withHub(c.printLink)},
		&cobra.Command{Use: "signout", Short: "End every session of the dashboard, and every link to it", Args: cobra.NoArgs, RunE: c.withHub(signOut)})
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
	return func(_ *cobra.Command, args []string) (err error) {
		if c.settings.Options.Program, err = findHutch(); err != nil {
			return err
		}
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
	keys, keysErr := h.Credentials(hub.APIKey)
	key := "as before; `hutchd key` makes another"
	switch err = cmp.Or(err, keysErr); {
	case err != nil:
	case given != "":
		key, err = "$"+keyVariable, adoptKey(h, given)
	case len(keys) == 0:
		key = hub.NewToken()
		err = h.Grant(hub.APIKey, key, "first", 0)
	}
	if err != nil {
		return err
	}
	fmt.Printf("hutchd listens at %s\n  Sign in: %s\n  API key: %s\n", h.URL, link, key)
	return s.Serve(ctx)
}

// adoptKey ends the key that keyVariable gave before.
func adoptKey(h *hub.Hub, key string) error {
	if _, err := h.Revoke(hub.APIKey, keyVariable); err != nil {
		return err
	}
	return h.Grant(hub.APIKey, key, keyVariable, 0)
}

func signInLink(h *hub.Hub, base string) (string, error) {
	token := rand.Text()
	return base + "/signin?token=" + token, h.Grant(hub.SignIn, token, operator, signInFor)
}

func (c *command) printLink(h *hub.Hub, _ []string) error {
	link, err := signInLink(h, strings.TrimSuffix(cmp.Or(c.listening.URL, "http://"+defaultAddress), "/"))
	if err == nil {
		fmt.Println(link)
	}
	return err
}

func signOut(h *hub.Hub, _ []string) error {
	for _, kind := range []hub.Kind{hub.SignIn, hub.Session, hub.PageSession} {
		if _, err := h.Revoke(kind, operator); err != nil {
			return err
		}
	}
	return nil
}

func newKey(h *hub.Hub, args []string) error {
	key, name := hub.NewToken(), cmp.Or(cmp.Or(args...), "key-"+strings.ToLower(rand.Text()[:6]))
	if err := store.CheckName(name); err != nil {
		return err
	}
	if err := h.Grant(hub.APIKey, key, name, 0); err != nil {
		return err
	}
	fmt.Println(key)
	return nil
}

func listKeys(h *hub.Hub, _ []string) error {
	keys, err := h.Credentials(hub.APIKey)
	for _, key := range keys {
		fmt.Printf("%s  %s\n", key.Created.UTC().Format(time.RFC3339), key.Name)
	}
	return err
}

func revoke(h *hub.Hub, args []string) error {
	count, err := h.Revoke(hub.APIKey, args[0])
	if err == nil && count == 0 {
		err = hint.Wrap(fmt.Errorf("no key is named %.200q", args[0]), "`hutchd keys` lists them")
	}
	return err
}
