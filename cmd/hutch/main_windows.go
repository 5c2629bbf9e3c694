package main

import (
	"github.com/hutch/hutch/internal/backend/appcontainer"
	"github.com/hutch/hutch/internal/guest"
)

var platformEntries = []entry{{appcontainer.Entry, lean(serveInAppContainer)}}

func serveInAppContainer(args []string) error {
	inside, err := appcontainer.Enter(args)
	if err != nil {
		return err
	}
	return guest.Serve(inside.Transport, guest.Options{Proxy: inside.Proxy, Dir: inside.Dir})
}
