package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/govern"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/link"
	"github.com/hutch/hutch/internal/resume"
)

const (
	// The wait before the next exec stream doubles from firstRetry.
	firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second
	// firstTries is how often a start tries. Afterwards there is no bound: the pod runs on while the API is away.
	firstTries  = 6
	stopTimeout = time.Minute
	// leaveGrace is how long a superseded keeper has before its link breaks.
	leaveGrace = 5 * time.Second
)

// wall is a running pod. It implements backend.Adoptable.
type wall struct {
	*governor
	cluster Cluster
	ticket  Ticket
	adopted bool
	stream  *resume.Stream
	// hangUp ends carry, which closes carried.
	hangUp              context.CancelFunc
	carried, superseded chan struct{}
	// loss says why the link broke.
	loss    atomic.Pointer[string]
	left    atomic.Bool
	closing sync.Once
}

// Start adopts the pod that plan.Instance names, if that still runs.
func (o opened) Start(ctx context.Context, plan backend.Plan) (backend.Wall, error) {
	furniture, err := furnish(plan)
	if err != nil {
		return nil, err
	}
	order := Order{
		Verb: Start, Name: plan.Owner.Name, Key: plan.Owner.Key, Lasting: plan.Owner.Lasting, Known: o.request.Pin != "", Ticket: Ticket{UID: plan.Instance},
		Shape: Shape{Image: o.request.Name, Hostname: plan.Hostname, Home: plan.User.Home, CPUs: plan.Limits.CPUs, Memory: plan.Limits.Memory, Disk: plan.Limits.Disk},
	}
	answer, err := o.cluster.ask(ctx, order)
	if err != nil {
		return nil, err
	}
	w := &wall{cluster: o.cluster, ticket: answer.Ticket, adopted: answer.Adopted, stream: resume.New(silence), carried: make(chan struct{}), superseded: make(chan struct{})}
	w.governor = &governor{shape: order.Shape, folders: furniture.Folders, inherits: w.adopted}
	w.Governor = govern.New(plan, &w.remote, nil)
	if err := w.open(ctx, furniture, plan.Owner.Notify); err != nil {
		w.left.Store(w.adopted) // its processes wait for the next try
		w.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return w, nil
}

func (w *wall) open(ctx context.Context, furniture furnishing, notify func(string)) error {
	carrying, hangUp := context.WithCancel(context.Background())
	w.hangUp = hangUp
	defer context.AfterFunc(ctx, hangUp)()
	first, err := w.connect(carrying, firstTries)
	if err != nil {
		close(w.carried)
		return err
	}
	go w.carry(carrying, first)
	if w.adopted {
		return nil
	}
	var uncaught string
	channel := link.NewChannel(w.stream)
	if err := cmp.Or(Send(channel, furniture), channel.ReceiveInto(&uncaught)); err != nil {
		return hint.Wrap(fmt.Errorf("set the pod up: %s", cmp.Or(w.LastWords(), err.Error())), "its root must be writable, and its storage class must let root change a folder's owner")
	}
	if uncaught != "" {
		notify(fmt.Sprintf("not every connection can be caught (%.200s): one to an address, or to a port that no rule names, is refused with no event", uncaught))
	}
	return nil
}

var errSuperseded = errors.New("another keeper has taken it over")

// connect returns an exec stream that the door has accepted. With 0 tries it goes on until the pod or ctx ends.
func (w *wall) connect(ctx context.Context, tries int) (*clerk, error) {
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		one, answer, err := w.attach(ctx)
		switch tries--; {
		case answer.Superseded:
			return nil, errSuperseded
		case answer.Ended != "":
			return nil, hint.Wrap(fmt.Errorf("%.1000s", answer.Ended), answer.Hints...)
		case err == nil || tries == 0:
			return one, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(wait):
		}
	}
}

func (w *wall) attach(ctx context.Context) (*clerk, Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	one, answer, err := w.cluster.call(ctx, Order{Verb: Attach, Ticket: w.ticket})
	if err != nil {
		return nil, answer, err
	}
	defer context.AfterFunc(ctx, func() { one.Close() })()
	if channel := link.NewChannel(one); !answer.Superseded && answer.Ended == "" {
		if err := cmp.Or(Send(channel, greeting{link.Version, w.ticket}), channel.ReceiveInto(&answer)); err != nil {
			return nil, answer, hint.Wrap(one.failure(err), "its account needs the verbs create and get on pods/exec, and the API server must reach the node")
		}
	}
	if err = answer.Err(); err != nil || answer.Superseded || answer.Ended != "" {
		one.Close()
		return nil, answer, err
	}
	return one, answer, nil
}

// carry gives the link one exec stream after another.
func (w *wall) carry(ctx context.Context, one *clerk) {
	defer close(w.carried)
	context.AfterFunc(ctx, func() { w.stream.Close() })
	var err error
	for err == nil && ctx.Err() == nil {
		if err = w.stream.Carry(one); !errors.Is(err, resume.ErrProtocol) && ctx.Err() == nil {
			one, err = w.connect(ctx, 0)
		}
	}
	if ctx.Err() != nil {
		if one != nil {
			one.Close()
		}
		return
	}
	if w.loss.Store(new(err.Error())); errors.Is(err, errSuperseded) {
		// The keeper must learn why before the link breaks, or it would record its processes as ended.
		close(w.superseded)
		time.AfterFunc(leaveGrace, func() { w.stream.Close() })
		return
	}
	w.stream.Close()
}

func (w *wall) Transport() link.Transport {
	return link.Transport{Stream: hangingUp{w.stream, w.hangUp}}
}
func (w *wall) UseLink(l *link.Link)        { w.remote.UseLink(l) }
func (w *wall) Instance() string            { return w.ticket.UID }
func (w *wall) Resumed() bool               { return w.adopted }
func (w *wall) Superseded() <-chan struct{} { return w.superseded }
func (w *wall) InReach() bool               { return w.stream.IsCarried() }
func (w *wall) Leave()                      { w.left.Store(true) }

// hangingUp tells a link that is closed from one that has broken.
type hangingUp struct {
	*resume.Stream
	hangUp func()
}

func (h hangingUp) Close() error {
	h.hangUp()
	return h.Stream.Close()
}

func (w *wall) LastWords() string {
	if loss := w.loss.Load(); loss != nil {
		return *loss
	}
	return ""
}

// Close keeps the volume.
func (w *wall) Close() (err error) {
	w.closing.Do(func() {
		w.hangUp()
		if <-w.carried; w.left.Load() {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		_, err = w.cluster.ask(ctx, Order{Verb: Stop, Ticket: w.ticket})
	})
	return err
}
