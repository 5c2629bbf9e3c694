// Package guest is the part of hutch that runs inside the wall. It runs
// commands, answers DNS and hands outbound connections to the keeper.
//
// It holds only the secrets that are revealed, and enforces nothing: the keeper treats it as hostile.
package guest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hutch/hutch/internal/archive"
	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
)

// Options are what a backend has made ready. The zero value is for a plain child process.
type Options struct {
	// Sockets is nil where the network is not the sandbox's own.
	Sockets *capture.Sockets
	// Cgroup, if set, is what processes are forked into.
	Cgroup   *os.File
	Accounts Accounts
	// Links are made where a backend could not mount. Shared are the folders of the host's that can be written.
	Links  []link.Symlink
	Shared []string
	// ImageEnv are the image's variables, where the keeper cannot know them.
	ImageEnv []string
	// Visitor is set in another's container. It is a folder that the guest makes for its files, and removes.
	Visitor string
	// Proxy and Dir are for a backend.InPlace: where the guest serves the only way out, and keeps its files.
	Proxy *net.TCPListener
	Dir   string
	// Terminals are masters that the wall knows of. They are used before any new one.
	Terminals <-chan *os.File
	// Through, if set, names a program that each command starts as, and that sets its limits.
	Through func(path string, args, env []string, limits []link.Rlimit) (string, []string, []string)
	// Flush, if set, is called before a command's end is told.
	Flush func()
	// Kill, if set, takes the place of kill(2).
	Kill func(pid int, signal syscall.Signal) error
	// KillAll, if set, kills every process of the sandbox but the guest. It is for macOS, where a
	// process that has left its session and lost its parent cannot be told from the user's own.
	KillAll func()
	// Relink, if set, waits for the next keeper when the link has broken. Detached commands go on meanwhile.
	Relink func() (link.Transport, error)
}

// Accounts says how a command can be run as another user.
type Accounts int

// The zero Accounts has only the guest's own.
const (
	// Renumbered means that one id is mapped, and that a command can see it under another number.
	Renumbered Accounts = iota + 1
	// Switched means that the guest is root, and may take any id but has no other power over processes.
	Switched
)

type guest struct {
	Options
	link     *uplink
	children *children
	gentle   atomic.Bool
	files    files
	people   *people
	outlets  sync.Map // by Mark
	network  *network // nil where the backend has no network of its own
	proxy    *proxy   // nil where connections are caught, or are not hutch's to stop
}

// Serve obeys the keeper until the link breaks, then ends all that it started.
// Every process is forked from the calling goroutine, and so inherits whatever a backend has set on that thread.
func Serve(transport link.Transport, options Options) error {
	if err := becomeInit(); err != nil {
		return err
	}
	first, err := link.Guest(transport)
	if err != nil {
		return err
	}
	end := new(uplink)
	end.Store(first)
	g := &guest{Options: options, link: end, people: newPeople(options)}
	g.children, g.files.dir = newChildren(options.Cgroup, g.people), cmp.Or(options.Visitor, options.Dir, link.GuestDir)
	if options.Sockets != nil {
		g.network = serveNetwork(end, options.Sockets)
	}
	if options.Proxy != nil {
		g.network, g.proxy = &network{link: end}, &proxy{link: end, key: rand.Text(), all: true, listener: options.Proxy}
		g.network.catch(options.Proxy, g.proxy.take)
	}
	if options.Visitor != "" {
		if err := os.Mkdir(options.Visitor, 0o755); err != nil {
			return err
		}
		defer os.RemoveAll(options.Visitor)
		g.proxy = &proxy{link: end, key: rand.Text()}
	}
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		g.obey()
	}()
	g.children.forkUntil(broken)
	if g.gentle.Load() {
		g.children.terminate()
	}
	g.killAll()
	g.people.giveBack()
	return nil
}

func (g *guest) killAll() {
	if g.KillAll != nil {
		g.KillAll()
	}
	g.children.killAll()
}

func (g *guest) handle(channel *link.Channel) {
	defer channel.Close()
	frame, err := channel.Receive()
	if err != nil {
		return
	}
	switch frame.Type {
	case link.TypeSetup:
		err = g.setUp(frame)
	case link.TypeExec:
		if err = g.exec(channel, frame); err == nil {
			return
		}
	case link.TypeFile:
		var file link.File
		if err = frame.Decode(&file); err == nil {
			err = g.files.write(file)
		}
	case link.TypeLook:
		if err = g.look(channel, frame); err == nil {
			return
		}
	case link.TypeGated:
		var gated link.Gated
		if err = frame.Decode(&gated); err == nil {
			err = g.gate(gated)
		}
	case link.TypeWatch:
		err = g.watch(channel, frame)
	case link.TypeThreads:
		var threads int64
		if err = frame.Decode(&threads); err == nil {
			err = g.children.limitThreads(threads)
		}
	case link.TypeDial:
		if err = dial(channel, frame); err == nil {
			return
		}
	case link.TypePack:
		var what link.Pack
		if err = frame.Decode(&what); err == nil {
			err = g.people.asUsual(func() error { return pack(channel, what) })
		}
	case link.TypeUnpack:
		var where link.Unpack
		if err = frame.Decode(&where); err == nil {
			err = g.people.asUsual(func() error { return archive.Unpack(channel.Reader(), archive.Target{To: where.To, Name: where.Name}) })
		}
		defer drain(channel)
	case link.TypeFileOp:
		var op link.FileOp
		if err = frame.Decode(&op); err == nil {
			err = g.fileOp(channel, op)
		}
		if op.Op == link.FileWrite {
			defer drain(channel)
		}
	case link.TypeShutdown:
		g.killAll()
		if g.people.giveBack(); g.network != nil {
			g.network.drain()
		}
		if g.proxy != nil {
			g.proxy.drain()
		}
		g.link.Load().EndHandOvers()
	default:
		err = fmt.Errorf("unknown request of type %d", frame.Type)
	}
	_ = channel.Reply(err) // a keeper that is gone needs no answer
}

func (g *guest) setUp(frame link.Frame) error {
	var setup link.Setup
	if err := frame.Decode(&setup); err != nil {
		return err
	}
	if setup.Version != link.Version {
		return fmt.Errorf("the guest speaks version %d of the link, and the keeper version %d", link.Version, setup.Version)
	}
	g.gentle.Store(setup.Gentle)
	if err := g.children.expectThreads(setup.Threads); err != nil {
		return err
	}
	if err := g.moveIn(setup); err != nil {
		return err
	}
	for _, file := range setup.Files {
		if err := g.files.write(file); err != nil {
			return err
		}
	}
	if setup.Streamed {
		g.link.Load().StreamHandOvers()
	}
	if setup.Browse {
		if err := makeFIFO(g.browseFIFO()); err != nil {
			return err
		}
		if g.Accounts == Switched {
			_ = os.Chmod(g.browseFIFO(), 0o622)
		}
	}
	for _, port := range setup.LocalPorts {
		if err := g.network.catchLocal(port); err != nil {
			return err
		}
	}
	return g.gate(setup.Gated)
}

func (g *guest) gate(gated link.Gated) error {
	if g.Sockets != nil {
		g.network.catchPorts(gated.Ports)
	}
	if g.proxy != nil {
		return g.proxy.follow(gated.Hosts)
	}
	return nil
}

// drain is for a keeper that may be sending still.
func drain(channel *link.Channel) {
	channel.Close()
	_, _ = io.Copy(io.Discard, channel.Conn())
}

// closeWithKeeper stops a long answer when the keeper closes its end, which it does if nobody wants the rest.
func closeWithKeeper(channel *link.Channel) {
	_, _ = channel.Receive()
	channel.Close()
}

func pack(channel *link.Channel, what link.Pack) error {
	go closeWithKeeper(channel)
	return archive.Pack(channel.Writer(link.TypeStdout), what.Path, what.Skip...)
}
