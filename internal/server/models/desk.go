package models

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/hutch/hutch/internal/gate"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/server/hub"
)

// maxConnections is for each member.
const maxConnections = 512

// relay serves one member's sandboxes.
type relay struct {
	desk   *hub.Hub
	secret []byte
	way    *way
	budget budget
}

// way is all relays' to the providers.
type way struct {
	mu     sync.Mutex
	client *gate.Client
}

// open waits for the first request, since most servers have no provider.
func (w *way) open(front *hub.Hub) (*gate.Client, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.client == nil {
		client, err := keeper.RelayClient(front.Host, front.Rules().Base, front.Rules().Net)
		if err != nil {
			return nil, err
		}
		w.client = client
	}
	return w.client, nil
}

// Mount gives each member's desk a relay.
func Mount(front *hub.Hub) {
	shared := new(way)
	front.AtEachDesk(func(desk *hub.Hub) (err error) {
		if desk.Member == "" {
			return nil
		}
		r := &relay{desk: desk, way: shared}
		if r.secret, err = desk.Keyring.Secret(desk.Closing, "virtual-keys"); err != nil {
			return err
		}
		desk.Dress = r.dress
		return r.listen()
	})
}

func (r *relay) signer(ctx context.Context, sandbox string) (signer, error) {
	ends, err := countEnds(ctx, r.desk.DB, r.desk.Member, sandbox)
	return signer{r.secret, r.desk.Member, sandbox, ends}, err
}

// dress gives a sandbox the two variables from which its keeper makes the rest.
func (r *relay) dress(ctx context.Context, sandbox string, env []string) ([]string, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var key string
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		if name == keeper.VirtualKeyVariable {
			key = value
		}
		return name == keeper.VirtualKeyVariable || name == keeper.StylesVariable
	})
	providers, err := listProviders(ctx, r.desk.DB, r.desk.Rules().Org)
	if err != nil || len(providers) == 0 {
		return env, r.desk.DB.Explain(err)
	}
	var names []string
	for _, p := range providers {
		names = append(names, p.Style)
	}
	s, err := r.signer(ctx, sandbox)
	return append(env, keeper.StylesVariable+"="+strings.Join(names, ","), keeper.VirtualKeyVariable+"="+s.renewed(key, time.Now())), r.desk.DB.Explain(err)
}

// listen leaves its socket behind when the desk closes, since the desk may be open again by then.
func (r *relay) listen() error {
	folder := r.desk.Host.Store.Relay()
	made := os.MkdirAll(folder.Dir, 0o700)
	listener, err := folder.Listen()
	if err != nil {
		return fmt.Errorf("listen for calls to models: %w", cmp.Or(made, err))
	}
	server := &http.Server{
		Handler: r, ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute, ReadTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		DisableGeneralOptionsHandler: true, ErrorLog: slog.NewLogLogger(r.desk.Log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	go func() { _ = server.Serve(greeter{netutil.LimitListener(listener, maxConnections)}) }()
	context.AfterFunc(r.desk.Closing, func() { server.Close() })
	return nil
}

type greeter struct{ net.Listener }

func (g greeter) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &keeperConn{Conn: conn, reader: bufio.NewReaderSize(conn, 1<<10)}, nil
}

// keeperConn starts with its keeper's word for which sandbox it is from. The rest is the sandbox's.
type keeperConn struct {
	net.Conn
	reader  *bufio.Reader
	sandbox string
}

type connKey struct{}

func (c *keeperConn) Read(into []byte) (int, error) {
	if c.sandbox == "" {
		line, err := c.reader.ReadSlice('\n')
		name, greets := strings.CutPrefix(strings.TrimSuffix(string(line), "\n"), keeper.RelayGreeting)
		if err != nil || !greets || name == "" {
			return 0, cmp.Or(err, errors.New("it is not a keeper that this hutchd knows"))
		}
		c.sandbox = name
	}
	return c.reader.Read(into)
}
