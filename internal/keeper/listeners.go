package keeper

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/store"
)

const (
	// watchAfter spares a short run the cost.
	watchAfter = 50 * time.Millisecond
	lookEvery  = 500 * time.Millisecond
	// maxListeners bounds the ports that are published, and maxNoted those that are events.
	maxListeners, maxNoted = 64, 256
	// Ports below firstFreePort are the host's own, even for root's sandbox.
	firstFreePort = 1024
)

// watchGuest hears of new listeners and of URLs to open, until ctx ends.
func (l *life) watchGuest(ctx context.Context) {
	if !pause(ctx, watchAfter) {
		return
	}
	channel, err := l.link.Open(link.TypeWatch, lookEvery)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() {
		_ = channel.Conn().SetDeadline(time.Now().Add(time.Second))
		channel.Close()
	})()
	for {
		frame, err := channel.Receive()
		var ports []uint16
		switch {
		case err != nil:
			return
		case frame.Type == link.TypeBrowse && len(frame.Payload) <= maxRequestLine:
			l.browse(string(frame.Payload))
		case frame.Type == link.TypeListening && frame.Decode(&ports) == nil:
			l.mu.Lock()
			l.listening = ports[:min(len(ports), maxListeners)]
			l.mu.Unlock()
			l.tendDoors()
		}
	}
}

// tendDoors opens and closes those that no -p names: for -p auto, and for a login's callback.
func (l *life) tendDoors() {
	var notices []string
	l.mu.Lock()
	maps.DeleteFunc(l.callbacks, func(_ uint16, c *callback) bool { return time.Now().After(c.until) })
	wanted := slices.Collect(maps.Keys(l.callbacks))
	if l.current.autoPorts {
		wanted = append(wanted, l.listening...)
	}
	if l.running.Err() != nil {
		wanted, l.listening = nil, nil
	}
	maps.DeleteFunc(l.passing, func(inside uint16, d *door) bool {
		if !slices.Contains(wanted, inside) {
			d.close()
		}
		return !slices.Contains(wanted, inside)
	})
	for _, inside := range wanted {
		if l.hostPortFor(inside) == 0 && l.plan.traits == nil {
			l.openPassing(inside)
		}
	}
	for _, inside := range l.listening {
		host := l.hostPortFor(inside)
		if last, noted := l.noted[inside]; noted && last == host || !noted && len(l.noted) >= maxNoted || l.callbacks[inside] != nil {
			continue
		}
		event := store.Event{Kind: "listen", Host: "localhost", Port: int(inside), Allowed: host != 0, Rule: fmt.Sprintf("published at 127.0.0.1:%d", host)}
		if l.noted[inside] = host; host == 0 {
			event.Rule, event.Reason, event.Remedy = "default", "a server listens inside, and is not published", fmt.Sprint("-p ", inside)
		} else if l.passing[inside] != nil && len(l.noted) <= maxListeners {
			notices = append(notices, fmt.Sprintf("port %d is %s", inside, event.Rule))
		}
		l.recorder.note(event)
	}
	l.mu.Unlock()
	for _, notice := range notices {
		l.alert(notice)
	}
}

// openPassing takes the same port on the host if it can. It needs l.mu.
func (l *life) openPassing(inside uint16) {
	var d *door
	if inside >= firstFreePort {
		d, _ = openDoor(inside)
	}
	if d == nil && l.callbacks[inside] == nil {
		d, _ = openDoor(0)
	}
	if d != nil {
		d.inside.Store(uint32(inside))
		l.passing[inside] = d
		l.serveDoor(d)
	}
}

// hostPortFor is 0 if no door leads there. It needs l.mu.
func (l *life) hostPortFor(inside uint16) uint16 {
	if traits := l.plan.traits; traits != nil && !traits.NoServers {
		return inside // the loopback is the host's own
	}
	for _, d := range slices.AppendSeq(slices.Collect(maps.Values(l.ports)), maps.Values(l.passing)) {
		if d.inside.Load() == uint32(inside) {
			return d.port()
		}
	}
	return 0
}
