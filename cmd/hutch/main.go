// Command hutch runs AI agents in a sandbox. It is also the guest inside each one, and the keeper of each that lasts.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	_ "github.com/hutch/hutch/cmd/hutch/internal/headstart"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/backend/builtin"
	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/host"
	"github.com/hutch/hutch/internal/backend/native"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/guest"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/spawn"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

func main() {
	var entry string
	var rest []string
	if len(os.Args) > 1 {
		entry, rest = os.Args[1], os.Args[2:]
	}
	var err error
	switch entry {
	case native.Entry, host.Entry:
		runtime.MemProfileRate = 0
		err = offMainThread(func() error { return serveAsGuest(entry, rest) })
	case container.Entry:
		err = serveInContainer(rest)
	case confine.BecomeEntry:
		err = confine.Become(rest)
	case verify.Entry:
		err = verify.Probe(rest)
	case keeper.Entry:
		err = serveAsKeeper(rest)
	default:
		os.Exit(cli.Main(os.Args[1:], hutch.Options{Program: spawn.Self}))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "hutch:", err)
		os.Exit(hutch.StatusFailed)
	}
}

// Only in init is a goroutine sure to be on the main thread.
func init() {
	if len(os.Args) > 1 && os.Args[1] == native.Entry {
		runtime.LockOSThread()
	}
}

func offMainThread(do func() error) error {
	result := make(chan error)
	go func() { result <- do() }()
	return <-result
}

func serveAsGuest(entry string, args []string) error {
	if entry == host.Entry {
		transport, err := child.Attach(args)
		if err != nil {
			return err
		}
		return guest.Serve(transport, guest.Options{})
	}
	inside, err := native.Enter(args)
	if err != nil {
		return err
	}
	options := guest.Options{Sockets: inside.Sockets, Cgroup: inside.Cgroup}
	if inside.OnImage {
		options.Accounts = guest.Renumbered
	}
	return guest.Serve(inside.Transport, options)
}

func serveInContainer(args []string) error {
	inside, err := container.Enter(args)
	if inside == nil || err != nil {
		return err
	}
	options := guest.Options{Sockets: inside.Sockets, Links: inside.Links, Shared: inside.Shared, Visitor: inside.Visitor}
	if inside.Visitor == "" {
		options.Accounts = guest.Switched
	}
	return guest.Serve(inside.Transport, options)
}

func serveAsKeeper(args []string) error {
	if len(args) < 2 {
		return errors.New("a keeper needs a state folder and a name")
	}
	machine := keeper.Host{Store: &store.Store{Dir: args[0]}, Program: spawn.Self, Backends: builtin.Backends()}
	return keeper.Reside(machine, args[1], slices.Contains(args[2:], keeper.OwnMounts))
}
