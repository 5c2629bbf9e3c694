package main

import (
	"github.com/hutch/hutch/internal/backend/seatbelt"
	"github.com/hutch/hutch/internal/guest"
)

var platformEntries = []entry{
	{guest.LimitEntry, guest.Limit},
	{seatbelt.Entry, lean(serveInSeatbelt)},
}

func serveInSeatbelt(args []string) error {
	inside, err := seatbelt.Enter(args)
	if err != nil {
		return err
	}
	return guest.Serve(inside.Transport, guest.Options{Proxy: inside.Proxy, Dir: inside.Dir, KillAll: inside.KillAll})
}
