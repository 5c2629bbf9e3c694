package main

import (
	"os"
	"runtime"

	"github.com/hutch/hutch/internal/backend/container"
	"github.com/hutch/hutch/internal/backend/landlock"
	"github.com/hutch/hutch/internal/backend/native"
	"github.com/hutch/hutch/internal/backend/pod"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/guest"
	"github.com/hutch/hutch/internal/vm"
	vminit "github.com/hutch/hutch/internal/vm/inside"
	"github.com/hutch/hutch/internal/vm/msb"
)

var platformEntries = []entry{
	{native.Entry, lean(serveInNamespaces)},
	{landlock.Entry, lean(serveUnderLandlock)},
	{container.Entry, serveInContainer},
	{pod.Entry, serveInPod},
	{vm.Entry, vminit.Init},
	{vminit.GuestEntry, lean(serveInMachine)},
	{msb.Entry, msb.Hold},
	{landlock.CommandEntry, landlock.Become},
	{confine.BecomeEntry, confine.Become},
	{vm.WallEntry, vm.EnterWall},
}

// Only in init is a goroutine sure to be on the main thread.
func init() {
	if len(os.Args) > 1 && (os.Args[1] == native.Entry || os.Args[1] == landlock.Entry || os.Args[1] == vminit.GuestEntry) {
		runtime.LockOSThread()
	}
}

func serveInNamespaces(args []string) error {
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

func serveUnderLandlock(args []string) error {
	inside, err := landlock.Enter(args)
	if err != nil {
		return err
	}
	return guest.Serve(inside.Transport, guest.Options{Proxy: inside.Proxy, Dir: inside.Dir, Cgroup: inside.Cgroup, Terminals: inside.Terminals, Through: landlock.Through, Kill: inside.Kill})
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

func serveInPod(args []string) error {
	inside, err := pod.Enter(args)
	if inside == nil || err != nil {
		return err
	}
	return guest.Serve(inside.Transport, guest.Options{
		Sockets: inside.Sockets, Links: inside.Links, Shared: inside.Shared, ImageEnv: inside.Env, Accounts: guest.Switched, Relink: inside.Relink,
	})
}

func serveInMachine([]string) error {
	inside, err := vminit.Enter()
	if err != nil {
		return err
	}
	return guest.Serve(inside.Transport, guest.Options{Sockets: inside.Sockets, Cgroup: inside.Cgroup, Accounts: guest.Switched, Relink: inside.Relink, Flush: inside.Flush})
}
