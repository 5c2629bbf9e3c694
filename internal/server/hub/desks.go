package hub

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/team"
	"github.com/hutch/hutch/internal/store"
)

// desks has those that this replica keeps.
type desks struct {
	// seats has a *seat for each member.
	seats  sync.Map
	mounts []func(*Hub) error
	// byHost and byToken find the member for a request that has no key of theirs.
	byHost, byToken func(*http.Request) (member string, found bool)
}

type seat struct {
	opening sync.Mutex
	hub     atomic.Pointer[Hub]
}

// desk is what only a desk's Hub has.
type desk struct {
	// evicted ends when its member leaves or its lease is lost, and with it every request.
	evicted context.Context
	evict   context.CancelCauseFunc
	serving atomic.Int64

	// standing is the text of the one that the sandboxes fit. refreshing is held while they are fitted to another.
	standing   atomic.Value
	refreshing sync.Mutex
	mirrored   mirrored
}

// AtEachDesk has mount called for each as it opens, to add its own routes and work. It must come before the server starts.
func (h *Hub) AtEachDesk(mount func(desk *Hub) error) { h.desks.mounts = append(h.desks.mounts, mount) }

// LocateByHost says whose desk has the Match routes of a request. It is asked first.
func (h *Hub) LocateByHost(locate func(*http.Request) (member string, found bool)) {
	h.desks.byHost = locate
}

// LocateByToken says whose desk can authenticate a request that the front has no route for.
func (h *Hub) LocateByToken(locate func(*http.Request) (member string, found bool)) {
	h.desks.byToken = locate
}

// suffixMark is in no random id, so most of the operator's need no query.
const suffixMark = "0"

// Suffix ends each id by which a request finds one of the desk's sandboxes without a key.
func (h *Hub) Suffix() string {
	if h.Member == "" {
		return ""
	}
	return suffixMark + h.Member
}

// MemberIn returns the member that an id's Suffix names, who need not exist, or "".
func MemberIn(id string) string {
	if at := len(id) - team.IDLength; at > 0 && id[at-1:at] == suffixMark && team.IsID(id[at:]) {
		return id[at:]
	}
	return ""
}

// Elsewhere is the error for a desk that another replica keeps.
type Elsewhere struct{ URL string }

func (e *Elsewhere) Error() string { return "another replica keeps that desk" }

// Desk returns a member's, and opens it if need be. That of one who has left has no routes, and its Closing has ended.
func (h *Hub) Desk(ctx context.Context, member string) (*Hub, error) {
	if err := h.replica.checkAlive(); err != nil {
		return nil, err
	}
	found, known := h.desks.seats.Load(member)
	if !known {
		if _, err := h.standingOf(ctx, member); err != nil {
			return nil, err
		}
		found, _ = h.desks.seats.LoadOrStore(member, new(seat))
	}
	s := found.(*seat)
	if d := s.hub.Load(); d != nil {
		return d, d.refresh(ctx)
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if d := s.hub.Load(); d != nil {
		return d, nil
	}
	d, err := h.openDesk(member)
	if err == nil {
		s.hub.Store(d)
	}
	return d, h.DB.Explain(err)
}

func (h *Hub) openDesk(member string) (*Hub, error) {
	ctx, state := h.Front.Closing, h.Front.Host.Store.Member(member)
	from, err := h.claim(ctx, member)
	if err != nil {
		return nil, err
	}
	if state, err = store.Open(state.Dir); err != nil {
		return nil, err
	}
	d, err := h.newHub(ctx, state.Dir, member)
	if err != nil {
		return nil, err
	}
	d.evicted, d.evict = context.WithCancelCause(context.Background())
	context.AfterFunc(d.evicted, d.close)
	wake, err := d.takeOver(ctx, from)
	var now standing
	if err == nil {
		now, err = d.standingOf(ctx, member)
	}
	if err == nil {
		err = d.adopt(now)
	}
	for i := 0; err == nil && d.evicted.Err() == nil && i < len(d.desks.mounts); i++ {
		err = d.desks.mounts[i](d)
	}
	if err == nil {
		err = d.RefitAll(ctx)
	}
	if err != nil {
		d.evict(err)
		return nil, err
	}
	d.standing.Store(now.String())
	go d.wakeAll(wake)
	return d, nil
}

func (h *Hub) wakeAll(names []string) {
	for i := 0; i < len(names) && h.evicted.Err() == nil; i++ {
		h.Log.Info("taken over", "member", h.Member, "sandbox", names[i], "error", h.Client.Wake(h.Closing, names[i]))
	}
}

// Desks lists those that are open here.
func (h *Hub) Desks() (open []*Hub) {
	for _, found := range h.desks.seats.Range {
		if d := found.(*seat).hub.Load(); d != nil {
			open = append(open, d)
		}
	}
	return open
}

// closeDesks leaves their sandboxes running.
func (h *Hub) closeDesks() {
	for _, found := range h.desks.seats.Range {
		s := found.(*seat)
		s.opening.Lock()
		if d := s.hub.Swap(nil); d != nil {
			d.evict(unavailable("this replica has lost touch with its database"))
		}
		s.opening.Unlock()
	}
}

// Drain waits until the desk of a member who has left serves no request.
func (h *Hub) Drain(ctx context.Context) error {
	for h.evicted.Err() == nil || h.serving.Load() > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// In returns the desk of a handler's request, if its Route is AtDesk.
func (h *Hub) In(ctx context.Context) *Hub {
	if w, is := ctx.Value(responseKey{}).(*response); is && w.desk != nil {
		return w.desk
	}
	return h
}

var errNoDesk = hint.Because(hint.Denied, errors.New("you have left the organisation"), "ask one of its admins")

// atDesk has serve answer a request at a member's desk, or passes it to the replica that keeps that.
// It returns an error if it has done neither.
func (h *Hub) atDesk(member string, w *response, r *http.Request, serve func(*Hub, *http.Request)) error {
	d, err := h.Desk(r.Context(), member)
	if there, is := errors.AsType[*Elsewhere](err); is {
		return h.forward(there.URL, w, r)
	} else if hint.Is(err, hint.NotFound) {
		return errNoDesk
	} else if err != nil {
		return err
	}
	return d.Attend(r.Context(), func(ctx context.Context) error {
		w.desk = d
		rules := d.Rules()
		if serve(d, r.WithContext(ctx)); d.Rules() != rules && r.Method != http.MethodGet {
			// It was checked against rules that no longer hold.
			d.warn("fit the sandboxes to their ceiling", d.RefitAll(d.Closing))
		}
		return nil
	})
}

// Attend does work at a desk, which its eviction ends and Drain waits for.
func (h *Hub) Attend(ctx context.Context, work func(context.Context) error) error {
	// Counted first, so that Drain misses none.
	h.serving.Add(1)
	defer h.serving.Add(-1)
	if h.evicted.Err() != nil {
		return context.Cause(h.evicted)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.evicted, func() { cancel(context.Cause(h.evicted)) })()
	return work(ctx)
}

func (h *Hub) warn(doing string, err error) {
	if _, there := errors.AsType[*Elsewhere](err); err != nil && !there && h.Closing.Err() == nil {
		h.Log.Warn(doing, "member", h.Member, "error", err)
	}
}
