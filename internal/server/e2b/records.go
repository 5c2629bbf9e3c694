package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/server/database"
)

type state string

const (
	running state = "running"
	paused  state = "paused"
	// kept is a snapshot's.
	kept state = "kept"
	// unfinished is that of one which is being made or removed. No client sees it.
	unfinished state = "unfinished"
)

// record is what is known of a sandbox or a snapshot beyond what hutch knows. Its maps and lists are never changed in place.
type record struct {
	// ID is also hutch's name for it. Born, in Unix nanoseconds, tells it from a later sandbox of that name.
	ID    string `json:"id"`
	Born  int64  `json:"born"`
	State state  `json:"state"`
	// Started is when it was made or last resumed. End is the deadline, or when it was paused. Term is the timeout that it was made with.
	Started time.Time     `json:"started"`
	End     time.Time     `json:"end"`
	Term    time.Duration `json:"term"`

	Template   string            `json:"template"`
	Metadata   map[string]string `json:"metadata"`
	OneAccount bool              `json:"one_account"`
	AutoPause  bool              `json:"auto_pause"`
	// FilesOnly has AutoPause end the processes.
	FilesOnly  bool          `json:"files_only"`
	AutoResume bool          `json:"auto_resume"`
	Egress     egress        `json:"egress"`
	Contexts   []codeContext `json:"contexts"`
	// Request is a digest of the create that had an idempotency key.
	Request string `json:"request,omitempty"`

	// Snapshot is a snapshot's id, and Source the sandbox that it is of.
	Snapshot string `json:"snapshot,omitempty"`
	Source   string `json:"source,omitempty"`
}

func (r record) isSandbox() bool { return r.State == running || r.State == paused }

// box holds a record as the database has it, so that a command needs no query.
type box struct {
	// turn is held for each change, to the record or to the sandbox.
	turn  sync.Mutex
	timer *time.Timer
	// current is nil before the first save, and once it has been forgotten.
	current atomic.Pointer[record]
	// calls has a *context.CancelFunc as a key for each piece of code that runs.
	calls sync.Map
}

// record has no State if there is none.
func (b *box) record() (r record) {
	if b == nil {
		return r
	}
	if current := b.current.Load(); current != nil {
		r = *current
	}
	return r
}

func (s *server) box(id string) *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.boxes[id]
}

func (s *server) records(keep func(record) bool) (list []record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.boxes {
		if r := b.record(); keep(r) {
			list = append(list, r)
		}
	}
	return list
}

func (s *server) load() error {
	records, err := database.List(s.Closing, s.DB, scan, `SELECT record FROM e2b_sandboxes WHERE member = $1`, s.Member)
	for _, r := range records {
		b := s.claim(r.ID)
		s.publish(b, r)
		b.turn.Unlock()
	}
	return err
}

func scan(row database.Scanner) (r record, err error) {
	var text []byte
	if err = row.Scan(&text); err == nil {
		err = json.Unmarshal(text, &r)
	}
	return r, err
}

// claim returns the box of an id with its turn held, and adds it if there is none. Save or forget a new one.
func (s *server) claim(id string) *box {
	for {
		s.mu.Lock()
		b := s.boxes[id]
		if b == nil {
			b = new(box)
			s.boxes[id] = b
		}
		s.mu.Unlock()
		if b.turn.Lock(); s.box(id) == b {
			return b
		}
		b.turn.Unlock()
	}
}

func notFound(id string) error {
	return hint.Because(hint.NotFound, fmt.Errorf("sandbox %.100q doesn't exist or you don't have access to it", id), "it may have reached its timeout; create another")
}

// isThere is false once the sandbox has been removed by other means, such as `hutch rm`. A damaged one is there.
func (s *server) isThere(r record) bool {
	spec, err := s.Host.Store.Folder(r.ID).Spec()
	return !errors.Is(err, fs.ErrNotExist) && (err != nil || r.Born == 0 || spec.Created.UnixNano() == r.Born)
}

// take returns a sandbox's box with its turn held.
func (s *server) take(id string) (*box, error) {
	if b := s.takeIf(id, record.isSandbox); b != nil {
		return b, nil
	}
	return nil, notFound(id)
}

func (s *server) takeIf(id string, fits func(record) bool) *box {
	b := s.box(id)
	if b == nil {
		return nil
	}
	b.turn.Lock()
	if r := b.record(); fits(r) {
		if s.isThere(r) {
			return b
		}
		s.forget(b, id)
	}
	b.turn.Unlock()
	return nil
}

// look returns a sandbox's record without waiting for its turn.
func (s *server) look(id string) (record, error) {
	if r := s.box(id).record(); r.isSandbox() && s.survives(r) {
		return r, nil
	}
	return record{}, notFound(id)
}

// survives is isThere, and forgets one that is not.
func (s *server) survives(r record) bool {
	if s.isThere(r) {
		return true
	}
	if b := s.takeIf(r.ID, func(now record) bool { return now.Born == r.Born }); b != nil {
		b.turn.Unlock()
	}
	return false
}

// save, and all that follows it here, needs the box's turn.
func (s *server) save(b *box, r record) error {
	text, err := json.Marshal(r)
	if err == nil {
		_, err = s.DB.Exec(`INSERT INTO e2b_sandboxes VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET record = $2`, r.ID, string(text), s.Member)
	}
	if err == nil {
		s.publish(b, r)
	}
	return err
}

func (s *server) publish(b *box, r record) {
	if b.current.Store(&r); b.timer != nil {
		b.timer.Stop()
	}
	if r.State == running || r.State == unfinished {
		b.timer = time.AfterFunc(time.Until(r.End), func() { s.expire(b) })
	}
}

func (s *server) forget(b *box, id string) {
	if b.current.Store(nil); b.timer != nil {
		b.timer.Stop()
	}
	if _, err := s.DB.Exec(`DELETE FROM e2b_sandboxes WHERE id = $1`, id); err != nil {
		s.Log.Warn("a removed sandbox keeps its record until the next start", "sandbox", id, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.boxes, id)
}

// orphanGrace lets a keeper finish starting before it is taken for the leftover of a server that was killed.
const orphanGrace = 30 * time.Second

// build has construct make the sandbox r.ID. It is recorded first, so that a killed server leaves none without a deadline.
func (s *server) build(b *box, r record, construct func(*record) error) error {
	err := s.save(b, record{ID: r.ID, State: unfinished, End: time.Now().Add(orphanGrace)})
	if err == nil {
		err = construct(&r)
	}
	if err == nil {
		spec, specErr := s.Sandbox(r.ID).Spec()
		r.Started = time.Now()
		if r.Born, r.End, err = spec.Created.UnixNano(), r.Started.Add(r.Term), specErr; err == nil {
			err = s.save(b, r)
		}
	}
	switch {
	case err == nil:
	case b.record().State == "", hint.Is(err, hint.Exists): // no sandbox of that name is ours
		s.forget(b, r.ID)
	default:
		_ = s.remove(b) // or else its deadline tries again
	}
	return err
}

// remove keeps a sandbox that has unmerged work, stopped, as hutch's own.
func (s *server) remove(b *box) (err error) {
	r, ctx := b.record(), context.Background()
	// First, so that a stream which breaks is told that the sandbox has gone.
	b.current.Store(&record{ID: r.ID, State: unfinished})
	if s.isThere(r) {
		spec, _ := s.Sandbox(r.ID).Spec()
		err = s.Client.Remove(ctx, r.ID, hutch.RemoveOptions{Force: spec.Policy.Dir == ""})
	}
	if hint.Is(err, hint.Unmerged) {
		err = s.Client.Stop(ctx, r.ID)
	}
	if err != nil && !hint.Is(err, hint.NotFound) {
		b.current.Store(&r)
		return err
	}
	s.forget(b, r.ID)
	return nil
}
