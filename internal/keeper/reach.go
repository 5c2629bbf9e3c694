package keeper

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/control"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

// inside returns the sandbox's own name for a path that may be relative to its workspace, or start with ~ for user's home.
func (p *plan) inside(path, user string) string {
	if rest, inHome := strings.CutPrefix(path+"/", "~/"); inHome {
		path = p.user.homeOf(user) + "/" + strings.TrimSuffix(rest, "/")
	} else if !filepath.IsAbs(path) && !strings.HasPrefix(path, "/") {
		path = p.dir + "/" + path
	}
	if placed := p.placed(filepath.Clean(path)); placed != filepath.Clean(path) {
		return placed + path[len(strings.TrimRight(path, "/.")):]
	}
	return path
}

// serveCopy joins the client to the guest, which packs or unpacks what the sandbox itself sees.
func (r *resident) serveCopy(c *control.Conn, request control.Request) {
	path := r.plan.inside(request.Path, "")
	kind, what := link.TypePack, any(link.Pack{Path: path})
	if request.Op == control.OpUnpack {
		kind, what = link.TypeUnpack, link.Unpack{To: path, Name: request.Name}
	} else if request.OwnOnly {
		what = link.Pack{Path: path, Skip: r.plan.lentBeneath(path)}
	}
	r.connect(c, kind, what, nil)
}

// lentBeneath names what is mounted in a folder and is not the sandbox's own, such as toolchains and shares. So is a workspace in a home.
func (p *plan) lentBeneath(dir string) (names []string) {
	for _, m := range p.view.planned() {
		isOwn := slices.Contains([]backend.MountKind{backend.Private, backend.Overlay, backend.Seal}, m.Kind) && m.Target != p.dir
		if name, err := filepath.Rel(dir, m.Target); err == nil && name != "." && filepath.IsLocal(name) && !isOwn {
			names = append(names, filepath.ToSlash(name))
		}
	}
	return names
}

// serveFile masks what it reads, as a command's output would be.
func (r *resident) serveFile(c *control.Conn, op link.FileOp) {
	var err error
	if op.User, err = r.account(op.User); err == nil {
		err = r.lendTo(op.User)
	}
	if err != nil {
		c.Answer(nil, err)
		return
	}
	op.Path, op.To = r.plan.inside(op.Path, op.User), r.plan.inside(op.To, op.User)
	mask := r.masker()
	r.connect(c, link.TypeFileOp, op, func(frame link.Frame) []link.Frame {
		if frame.Type == link.TypeStdout {
			return mask(frame)
		}
		held := mask(link.Frame{Type: link.TypeExit})
		return append(held[:len(held)-1], frame)
	})
}

// connect makes a request of the guest, and then passes frames both ways. filter, if set, is for the guest's.
func (r *resident) connect(c *control.Conn, kind link.Type, what any, filter func(link.Frame) []link.Frame) {
	channel, err := r.link.Open(kind, what)
	if c.Answer(nil, r.unlessStopping(err)); err != nil {
		return
	}
	defer channel.Close()
	go func() {
		forward(channel, c.Channel, nil)
		channel.Close()
	}()
	forward(c.Channel, channel, filter)
}

// forward copies frames until from ends. It reads on if to has gone, or the sender would wait for ever.
func forward(to, from *link.Channel, filter func(link.Frame) []link.Frame) {
	for {
		frame, err := from.Receive()
		if err != nil {
			return
		}
		frames := []link.Frame{frame}
		if filter != nil {
			frames = filter(frame)
		}
		for _, frame := range frames {
			_ = to.SendBytes(frame.Type, frame.Payload)
		}
	}
}

func (r *resident) serveDial(c *control.Conn, port uint16) {
	server, err := r.link.Dial(port)
	if errors.As(err, new(link.RemoteError)) {
		err = hint.Because(hint.NoFile, fmt.Errorf("nothing listens on port %d of %q", port, r.name), "start the server with `hutch exec -d`")
	}
	if c.Answer(nil, r.unlessStopping(err)); err != nil {
		return
	}
	joined, ended := context.WithCancel(r.ctx)
	defer ended()
	go func() {
		// A server that neither answers nor closes would keep the sandbox awake for ever.
		for pause(joined, time.Second) {
			// An empty write tells a client that has left from one that has only finished sending.
			if _, err := c.Socket().Write(nil); err != nil {
				_ = server.SetReadDeadline(time.Now())
			}
		}
	}()
	relay.Join(c.Socket(), server)
}
