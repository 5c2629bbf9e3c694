package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hutch/hutch/internal/hint"
)

const (
	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
	// retryAfter is the wait between tries to end a sandbox whose time is up.
	retryAfter = 30 * time.Second
)

// timed is the part of a request that has a timeout.
type timed struct {
	Timeout *int64 `json:"timeout"`
}

func (t timed) term() (time.Duration, error) {
	if t.Timeout == nil {
		return defaultTimeout, nil
	}
	if most := int64(maxTimeout.Seconds()); *t.Timeout < 0 || *t.Timeout > most {
		return 0, invalid(fmt.Sprintf("give 0 to %d seconds", most), "the timeout cannot be %d", *t.Timeout)
	}
	return time.Duration(*t.Timeout) * time.Second, nil
}

// firstTerm is for a new sandbox, which would be gone before its caller heard of it if it had no time.
func (t timed) firstTerm() (time.Duration, error) {
	if t.Timeout != nil && *t.Timeout <= 0 {
		return 0, invalid("give it in seconds", "the timeout must be greater than 0")
	}
	return t.term()
}

// ofMemory is the part that says whether processes count.
type ofMemory struct {
	Memory *bool `json:"memory"`
}

// is reports that a flag was sent, with this value.
func is(flag *bool, value bool) bool { return flag != nil && *flag == value }

func (s *server) expire(b *box) {
	b.turn.Lock()
	defer b.turn.Unlock()
	r := b.record()
	if s.Closing.Err() != nil || r.State == "" {
		return
	}
	// A server that was still shutting down may have moved the deadline since this one read it.
	if stored, err := scan(s.DB.QueryRow(`SELECT record FROM e2b_sandboxes WHERE id = $1`, r.ID)); err == nil {
		r = stored
	}
	if r.State == paused || r.State == kept || time.Now().Before(r.End) {
		s.publish(b, r)
		return
	}
	var err error
	if r.AutoPause && s.isThere(r) {
		err = s.suspend(b, r.FilesOnly)
	} else {
		err = s.remove(b)
	}
	if s.Log.Info("timeout", "sandbox", r.ID, "paused", r.AutoPause, "error", err); err != nil {
		b.timer.Reset(retryAfter)
	}
}

// suspend is recorded last, so that a server which is killed leaves nothing awake without a deadline.
func (s *server) suspend(b *box, filesOnly bool) error {
	before, halt := b.record(), s.Client.Sleep
	if filesOnly {
		halt = s.Client.Stop
	}
	r := before
	r.State, r.End = paused, time.Now()
	b.current.Store(&r) // or a request would wake it again
	for cancel := range b.calls.Range {
		(*cancel.(*context.CancelFunc))()
	}
	err := halt(context.Background(), r.ID)
	if err == nil {
		err = s.save(b, r)
	}
	if err != nil {
		b.current.Store(&before)
	}
	return err
}

// untilPaused returns a context for a call, whose client would otherwise wait on a frozen sandbox.
func (s *server) untilPaused(ctx context.Context, id string) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	b := cmp.Or(s.box(id), new(box))
	if b.calls.Store(&cancel, nil); b.record().State != running {
		cancel()
	}
	return ctx, func() {
		b.calls.Delete(&cancel)
		cancel()
	}
}

// resume is recorded first, for the same reason.
func (s *server) resume(ctx context.Context, b *box, term time.Duration) error {
	before := b.record()
	r := before
	r.State, r.Started = running, time.Now()
	r.End = r.Started.Add(term)
	if err := s.save(b, r); err != nil {
		return err
	}
	// It may wake though its caller has gone, and must then keep its deadline.
	if err := s.For(ctx).Wake(context.WithoutCancel(ctx), r.ID); err != nil {
		return errors.Join(err, s.save(b, before))
	}
	return nil
}

func (s *server) kill(_ http.ResponseWriter, _ *http.Request, b *box) error { return s.remove(b) }

func (s *server) pause(_ http.ResponseWriter, _ *http.Request, b *box, asked ofMemory) error {
	if b.record().State == paused {
		return hint.Because(hint.Conflict, errors.New("the sandbox is already paused"), "connect resumes it")
	}
	return s.suspend(b, is(asked.Memory, false))
}

type connectRequest struct {
	timed
	ofMemory
}

func (s *server) connect(w http.ResponseWriter, request *http.Request, b *box, asked connectRequest) error {
	r, status := b.record(), http.StatusOK
	term, err := asked.term()
	switch end := time.Now().Add(term); {
	case err != nil:
	case r.State == paused:
		if status = http.StatusCreated; is(asked.Memory, false) {
			err = s.Client.Stop(request.Context(), r.ID)
		}
		if err == nil {
			err = s.resume(request.Context(), b, term)
		}
	case end.After(r.End):
		r.End = end
		err = s.save(b, r)
	}
	if err != nil {
		return err
	}
	return reply(w, status, s.connection(r))
}

func (s *server) setTimeout(_ http.ResponseWriter, _ *http.Request, b *box, asked timed) error {
	r := b.record()
	term, err := asked.term()
	switch {
	case err != nil:
		return err
	case asked.Timeout == nil:
		return invalid("send it in seconds", "the timeout is missing")
	case r.State == paused:
		return hint.Because(hint.NotFound, errors.New("the sandbox is paused, and so has no timeout"), "connect resumes it, with a new one")
	}
	r.End = time.Now().Add(term)
	return s.save(b, r)
}
