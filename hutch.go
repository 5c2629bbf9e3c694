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
	"runtime/debug"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/keeper"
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

// Client runs sandboxes on this machine. It is safe for concurrent use.
type Client struct {
	host   keeper.Host
	notify func(string)
}

// Open makes the state folder if it is missing.
func Open(options Options) (*Client, error) {
	program, err := exec.LookPath(cmp.Or(options.Program, os.Getenv("HUTCH_BIN"), "hutch"))
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("find the hutch program: %w", err), "install it on PATH, or set HUTCH_BIN")
	}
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
	return &Client{keeper.NewHost(state, program, verify.FirstUse), options.Notify}, nil
}

// Notifying returns a Client like c, whose notices go to notify.
func (c *Client) Notifying(notify func(notice string)) *Client {
	other := *c
	other.notify = notify
	return &other
}

// Hints returns the next steps that an error of this package suggests to a person.
func Hints(err error) []string { return hint.Of(err) }

// Version names this build: a release or a commit where Go recorded one, or else "devel".
func Version() string {
	const module = "github.com/hutch/hutch"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}

func convert[From, To any](items []From, one func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = one(item)
	}
	return out
}
