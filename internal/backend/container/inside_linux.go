package container

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/confine"
	"github.com/hutch/hutch/internal/disk"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/mount"
)

func identify(path string) (identity, error) {
	var info unix.Stat_t
	err := unix.Stat(path, &info)
	return identity{info.Dev, info.Ino, info.Mtim.Sec}, err
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

// Inside is what a guest starts with.
type Inside struct {
	Transport link.Transport
	Sockets   *capture.Sockets
	Links     []link.Symlink
	Shared    []string
	// Visitor is the guest's folder, in a container of the user's own.
	Visitor string
}

// Enter plays one of the roles. The result is nil for those that are no guest's.
func Enter(args []string) (*Inside, error) {
	role, argument := strings.Join(args[:min(len(args), 1)], ""), strings.Join(args[min(len(args), 1):], "")
	switch role {
	case roleNetwork:
		return nil, link.NewChannel(stdio{os.Stdin, os.Stdout}).Reply(catchConnections())
	case roleGiveBack:
		var uid, gid int
		var since int64
		_, err := fmt.Sscan(strings.Join(args[1:], " "), &uid, &gid, &since)
		if err == nil {
			disk.GiveBack(args[2:], uid, gid, time.Unix(0, since))
		}
		return nil, err
	case roleHide, roleSeal:
		return nil, mount.Cover(1, unix.CLONE_NEWNS, argument, role == roleHide)
	case roleGuest, roleVisitor:
		in := &Inside{Transport: link.Transport{Stream: stdio{os.Stdin, os.Stdout}}, Visitor: argument}
		channel := link.NewChannel(in.Transport.Stream)
		var err error
		if role == roleGuest {
			err = in.build(channel)
		}
		return in, errors.Join(err, channel.Reply(err))
	}
	return nil, errors.New("there is no such role")
}

type stdio struct {
	io.ReadCloser
	io.Writer
}

func (in *Inside) build(channel *link.Channel) error {
	var o orders
	if err := receive(channel, &o); err != nil {
		return err
	}
	seen, err := o.check()
	if err != nil {
		return err
	}
	in.Links, in.Shared = o.Links, o.Shared
	listener, err := net.ListenUnix("unix", socketsAddress)
	if err != nil {
		return err
	}
	defer listener.Close()
	direct, _ := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: directPath})
	seen.Direct = direct != nil
	var caught bool
	if err := cmp.Or(channel.Send(link.TypePlan, seen), receive(channel, &caught)); err != nil {
		return err
	}
	if seen.Direct {
		defer direct.Close()
		if in.Transport, err = takeDirect(direct); err != nil {
			return err
		}
	}
	nameServer := capture.Self
	if caught {
		in.Sockets, err = takeSockets(listener)
	} else {
		nameServer = capture.LoopbackSelf
		in.Sockets, err = capture.Loopback()
	}
	if err != nil {
		return err
	}
	if info, err := os.Lstat(resolverFile); err == nil && !info.Mode().IsRegular() {
		_ = os.Remove(resolverFile)
	}
	if err := cmp.Or(os.MkdirAll("/etc", 0o755), os.WriteFile(resolverFile, []byte("nameserver "+nameServer.String()+"\n"), 0o644)); err != nil {
		return err
	}
	// Root here may be the host's own.
	if err := (confine.Filter{SetID: confine.StripSetID}).Install(); err != nil {
		return err
	}
	reserveThreads()
	return nil
}

const resolverFile = "/etc/resolv.conf"

func receive(channel *link.Channel, into any) error {
	frame, err := channel.Receive()
	if err != nil {
		return err
	}
	return frame.Decode(into)
}

// check finds what an engine has done otherwise than it was told.
func (o orders) check() (report, error) {
	seen, mounts := report{Boot: bootID()}, mount.Table()
	for _, bind := range o.Binds {
		if found, _ := filepath.EvalSymlinks(bind.Target); found != bind.Target {
			return seen, fmt.Errorf("put %s in the sandbox: a link is in the way", bind.Target)
		}
		file, err := identify(bind.Target)
		if seen.Files = append(seen.Files, file); err != nil {
			return seen, err
		}
	}
	for _, m := range mounts {
		holder := orderedBind{Writable: true}
		for _, bind := range o.Binds {
			if hostpath.Within(m.Point, bind.Target) && len(bind.Target) > len(holder.Target) {
				holder = bind
			}
		}
		if !holder.Writable && !m.ReadOnly {
			return seen, fmt.Errorf("the engine leaves %s writable, since it is a mount of its own in %s", m.Point, holder.Target)
		}
	}
	for _, dir := range o.Empty {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
			return seen, errors.New("the engine cannot pin the folders above a masked file")
		}
	}
	return seen, nil
}

// socketsAddress is open only until the first command.
var socketsAddress = &net.UnixAddr{Net: "unix", Name: "@hutch-sockets"}

// catchConnections runs once beside the guest, with the capabilities that the guest lacks.
func catchConnections() error {
	sockets, err := capture.Install()
	if err != nil {
		return err
	}
	guest, err := net.DialUnix("unix", nil, socketsAddress)
	if err != nil {
		return err
	}
	defer guest.Close()
	for _, socket := range sockets.Conns() {
		err = cmp.Or(err, link.SendDescriptor(guest, []byte{0}, socket))
	}
	return err
}

func takeSockets(listener *net.UnixListener) (*capture.Sockets, error) {
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var files [3]*os.File
	for i := range files {
		if _, files[i], err = link.ReceiveDescriptor(conn, 1); files[i] == nil {
			return nil, errors.Join(errors.New("the sockets did not arrive"), err)
		}
		defer files[i].Close()
	}
	return capture.FromFiles(files)
}

// reserveThreads has the runtime start them now and keep them. It would crash if it needed one while the sandbox is at its pids limit.
func reserveThreads() {
	const count = guestThreads * 3 / 4
	var locked, done sync.WaitGroup
	locked.Add(count)
	for range count {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
