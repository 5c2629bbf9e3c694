// Command hutch runs AI agents in a sandbox. It is also the guest inside each one.
package main

import (
	"fmt"
	"os"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/backend/host"
	"github.com/hutch/hutch/internal/backend/native"
	"github.com/hutch/hutch/internal/child"
	"github.com/hutch/hutch/internal/cli"
	"github.com/hutch/hutch/internal/guest"
)

func main() {
	args := os.Args[1:]
	if len(args) == 0 || args[0] != native.Entry && args[0] != host.Entry {
		// Not a path, which a sandbox could point at another program if hutch lives in its project.
		os.Exit(cli.Main(args, hutch.Options{Program: "/proc/self/exe"}))
	}
	if err := serveAsGuest(args[0], args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "hutch:", err)
		os.Exit(hutch.StatusFailed)
	}
}

func serveAsGuest(entry string, args []string) error {
	if entry == host.Entry {
		transport, err := child.Attach(args)
		if err != nil {
			return err
		}
		return guest.Serve(transport, nil)
	}
	transport, sockets, err := native.Enter(args)
	if err != nil {
		return err
	}
	return guest.Serve(transport, sockets)
}
