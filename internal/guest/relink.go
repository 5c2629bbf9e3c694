package guest

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/relay"
)

// uplink is the link to the present keeper.
type uplink struct{ atomic.Pointer[link.Link] }

func (u *uplink) HandOver(to link.Destination, conn relay.Conn) error {
	return u.Load().HandOver(to, conn)
}

// obey serves one keeper after another, until no more come.
func (g *guest) obey() {
	for {
		channel, err := g.link.Load().Accept()
		if err == nil {
			go g.handle(channel)
			continue
		}
		if g.Relink == nil {
			return
		}
		transport, err := g.Relink()
		var next *link.Link
		if err == nil {
			next, err = link.Guest(transport)
		}
		if err != nil {
			return
		}
		g.link.Store(next)
	}
}

// outlet is where a command's frames go.
type outlet struct {
	// lasts means that frames wait for the next keeper when the link has broken.
	lasts bool
	// join starts serving a new channel.
	join func(*link.Channel)

	mu      sync.Mutex
	channel *link.Channel
	// over is closed when channel is replaced, or the command has ended.
	over chan struct{}
}

func (o *outlet) send(do func(*link.Channel) error) error {
	for {
		o.mu.Lock()
		channel, over := o.channel, o.over
		o.mu.Unlock()
		if err := do(channel); err == nil || !o.lasts {
			return err
		}
		<-over
	}
}

func (o *outlet) SendBytes(t link.Type, payload []byte) error {
	return o.send(func(channel *link.Channel) error { return channel.SendBytes(t, payload) })
}

// replace returns what is closed when channel is done with. nil is for a command that has ended.
func (o *outlet) replace(channel *link.Channel) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.channel != nil {
		close(o.over)
		o.channel, o.over = channel, make(chan struct{})
	}
	if o.channel == nil && channel == nil {
		close(o.over)
	}
	return o.over
}

// openOutlet lets a later keeper adopt a detached command, until done is called.
func (g *guest) openOutlet(channel *link.Channel, request link.Exec, join func(*link.Channel)) (o *outlet, done func()) {
	o = &outlet{lasts: g.Relink != nil && request.Detached, join: join, channel: channel, over: make(chan struct{})}
	if join(channel); !o.lasts {
		return o, func() {}
	}
	g.outlets.Store(request.Mark, o)
	return o, func() {
		g.outlets.CompareAndDelete(request.Mark, o)
		o.replace(nil)
	}
}

func (g *guest) adopt(channel *link.Channel, mark int64) error {
	found, runs := g.outlets.Load(mark)
	if !runs {
		return errors.New("it ended as the sandbox fell asleep")
	}
	o := found.(*outlet)
	o.join(channel)
	<-o.replace(channel)
	return nil
}
