// Package guest is the part of hutch that runs inside the wall. It runs
// commands, answers DNS and hands outbound connections to the keeper.
//
// It holds only the secrets that are revealed, and enforces nothing: the keeper treats it as hostile.
package guest

import (
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/hutch/hutch/internal/archive"
	"github.com/hutch/hutch/internal/capture"
	"github.com/hutch/hutch/internal/link"
)

type guest struct {
	link     *link.Link
	children *children
	gentle   atomic.Bool
	files    files
	network  *network // nil where the backend has no network of its own
}

// Serve obeys the keeper until the link breaks, then ends all that it started.
// Every process is forked from the calling goroutine, and so inherits whatever
// a backend has set on that thread. sockets may be nil, and so may cgroup, which they are forked into.
func Serve(transport link.Transport, sockets *capture.Sockets, cgroup *os.File) error {
	if err := becomeInit(); err != nil {
		return err
	}
	end, err := link.Guest(transport)
	if err != nil {
		return err
	}
	g := &guest{link: end, children: newChildren(cgroup)}
	if sockets != nil {
		g.network = serveNetwork(end, sockets)
	}
	broken := make(chan struct{})
	go func() {
		defer close(broken)
		for {
			channel, err := end.Accept()
			if err != nil {
				return
			}
			go g.handle(channel)
		}
	}()
	g.children.forkUntil(broken)
	if g.gentle.Load() {
		g.children.terminate()
	}
	g.children.killAll()
	return nil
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
	case link.TypeWatch:
		err = g.watch(channel, frame)
	case link.TypeThreads:
		var threads int64
		if err = frame.Decode(&threads); err == nil {
			g.children.limitThreads(threads)
		}
	case link.TypeDial:
		if err = dial(channel, frame); err == nil {
			return
		}
	case link.TypePack:
		var path string
		if err = frame.Decode(&path); err == nil {
			err = pack(channel, path)
		}
	case link.TypeUnpack:
		var where link.Unpack
		if err = frame.Decode(&where); err == nil {
			err = archive.Unpack(channel.Reader(), archive.Target{To: where.To, Name: where.Name})
		}
		// The keeper may be sending still.
		defer func() {
			channel.Close()
			_, _ = io.Copy(io.Discard, channel.Conn())
		}()
	case link.TypeShutdown:
		g.children.killAll()
		if g.network != nil {
			g.network.drain()
		}
		g.link.EndHandOvers()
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
	g.children.threads.Store(setup.Threads)
	for _, file := range setup.Files {
		if err := g.files.write(file); err != nil {
			return err
		}
	}
	if setup.Streamed {
		g.link.StreamHandOvers()
	}
	if setup.Browse {
		if err := syscall.Mkfifo(link.BrowseFIFO, 0o600); err != nil {
			return err
		}
	}
	for _, port := range setup.LocalPorts {
		if err := g.network.catchLocal(port); err != nil {
			return err
		}
	}
	return nil
}

// pack stops when the keeper closes its end, which it does if nobody wants the rest.
func pack(channel *link.Channel, path string) error {
	go func() {
		_, _ = channel.Receive()
		channel.Close()
	}()
	return archive.Pack(channel.Writer(link.TypeStdout), path)
}
