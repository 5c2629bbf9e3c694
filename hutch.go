// Package hutch runs commands in a sandbox: they get a project, a private home,
// a list of hosts, and stand-ins for their secrets.
//
// The sandbox's first process is the hutch program, which must be installed.
// This package never re-executes its caller.
package hutch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/remote"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

// Options say where hutch's own files are. The zero value finds them.
type Options struct {
	// StateDir defaults to $HUTCH_HOME, or else to hutch under $XDG_STATE_HOME.
	StateDir string
	// Program is the hutch program. It defaults to $HUTCH_BIN, or else to the
	// one on PATH. A sandbox refuses to start if it is of another version.
	Program string
	// Notify, if set, is given what a person should know, such as that a sandbox is
	// queued. The text may quote a file name or a URL. It may be called from any goroutine.
	Notify func(notice string)
	// Server is the URL of a hutchd, and Token an API key of its. They default to $HUTCH_SERVER and $HUTCH_TOKEN.
	// The sandboxes are then that server's, as are the paths in a Policy, and its operator limits what a Policy may choose.
	Server, Token string
	// Local ignores those variables.
	Local bool
}

// Client runs sandboxes on this machine, or on a server. It is safe for concurrent use.
type Client struct {
	host   keeper.Host
	notify func(string)
	// server is nil for this machine's.
	server *remote.Server
}

// Open makes the state folder if it is missing.
func Open(options Options) (*Client, error) {
	dir := cmp.Or(options.StateDir, store.DefaultDir(keeper.HomeDir()))
	if options.StateDir == "" && os.Getenv("HUTCH_HOME") == "" && !filepath.IsAbs(dir) {
		return nil, hint.Wrap(errors.New("there is no home folder to keep state in"), "set HOME or HUTCH_HOME")
	}
	state, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	if options.Notify == nil {
		options.Notify = func(string) {}
	}
	c := &Client{host: keeper.NewHost(state, "", verify.FirstUse), notify: options.Notify}
	if !options.Local && options.Server == "" {
		options.Server = os.Getenv("HUTCH_SERVER")
	}
	if options.Server != "" {
		c.server, err = remote.New(options.Server, cmp.Or(options.Token, os.Getenv("HUTCH_TOKEN")))
	} else {
		c.host.Program, err = findProgram(c.host, cmp.Or(options.Program, os.Getenv("HUTCH_BIN")))
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// findProgram takes none from a folder on PATH that a sandbox has been able to write.
func findProgram(host keeper.Host, named string) (string, error) {
	program, err := exec.LookPath(cmp.Or(named, host.FindProgram("hutch")))
	if err != nil {
		return "", hint.Wrap(fmt.Errorf("find the hutch program: %s", cmp.Or(named, "none is on PATH")), "install it on PATH, outside your projects, or set HUTCH_BIN")
	}
	return filepath.Abs(program)
}

// Notifying returns a Client like c, whose notices go to notify.
func (c *Client) Notifying(notify func(notice string)) *Client {
	other := *c
	other.notify = notify
	return &other
}

func convert[From, To any](items []From, one func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = one(item)
	}
	return out
}
