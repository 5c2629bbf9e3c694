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
	"github.com/hutch/hutch/internal/backend/host"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/guest"
	"github.com/hutch/hutch/internal/keeper"
	"github.com/hutch/hutch/internal/plan"
	"github.com/hutch/hutch/internal/spawn"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/verify"
)

// entry is a hidden command, by which hutch starts a part of itself. serve gets the arguments after the name.
type entry struct {
	name  string
	serve func(args []string) error
}

var entries = []entry{
	{host.Entry, lean(serveOnHost)},
	{verify.Entry, verify.Probe},
	{keeper.Entry, serveAsKeeper},
	{plan.Entry, servePlan},
}

func main() {
	for _, e := range slices.Concat(entries, platformEntries) {
		if len(os.Args) < 2 || os.Args[1] != e.name {
			continue
		}
		if err := e.serve(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "hutch:", err)
			os.Exit(hutch.StatusFailed)
		}
		return
	}
	growStack(0)
	os.Exit(cli.Main(os.Args[1:], hutch.Options{Program: spawn.Self}))
}

// growStack does so once, while it is shallow. Doubling it later reads the tables of every function on it, from pages not yet mapped.
//
//go:noinline
func growStack(at int) byte {
	var room [20 << 10]byte
	return room[at]
}

// lean runs a guest off the main thread, and without the memory profile.
func lean(serve func([]string) error) func([]string) error {
	return func(args []string) error {
		runtime.MemProfileRate = 0
		result := make(chan error)
		go func() { result <- serve(args) }()
		return <-result
	}
}

func serveOnHost(args []string) error {
	transport, err := child.Attach(args)
	if err != nil {
		return err
	}
	return guest.Serve(transport, guest.Options{})
}

func serveAsKeeper(args []string) error {
	if len(args) < 2 {
		return errors.New("a keeper needs a state folder and a name")
	}
	machine := keeper.NewHost(&store.Store{Dir: args[0]}, spawn.Self, verify.FirstUse)
	return keeper.Reside(machine, args[1], slices.Contains(args[2:], keeper.OwnMounts))
}

func servePlan(args []string) error {
	if len(args) != 2 {
		return errors.New("it takes a state folder and a name")
	}
	state, err := store.Open(args[0])
	if err != nil {
		return err
	}
	return plan.Serve(keeper.NewHost(state, spawn.Self, verify.FirstUse), args[1])
}
