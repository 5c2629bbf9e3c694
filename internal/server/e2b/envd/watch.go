package envd

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hutch/hutch"
	"github.com/hutch/hutch/internal/hint"
)

const (
	// maxWatchers bounds a member's, and maxUnread the bytes of events that one holds. Each sandbox has a limit of its own too.
	maxWatchers = 512
	maxUnread   = 2 << 20
	// watcherPatience is how long one lasts without a poll.
	watcherPatience = time.Hour
	// settling lets the events of what a client has just done catch up with its poll.
	settling = 20 * time.Millisecond
)

type watchRequest struct {
	place
	Recursive, IncludeEntry bool
}

// watch calls ready once, and then changed for each event. It ends only with an error.
func (in watchRequest) watch(ctx context.Context, files hutch.Files, ready func() error, changed func(object) error) error {
	for e, err := range files.Watch(ctx, fromHome(in.Path), hutch.WatchOptions{Recursive: in.Recursive, Describe: in.IncludeEntry}) {
		change := object{"name": e.Name, "type": "EVENT_TYPE_" + strings.ToUpper(e.Op)}
		if e.Info != nil {
			change["entry"] = entryOf(*e.Info)
		}
		if err == nil && e.Op == "ready" {
			err = ready()
		} else if err == nil {
			err = changed(change)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (s *server) mountWatches() {
	streaming(s, filesystemService+"WatchDir", object{"keepalive": object{}}, func(c call, in watchRequest, out *stream) error {
		begun := false
		err := in.watch(c.ctx, c.Files,
			func() error { begun = true; return out.send(object{"start": object{}}) },
			func(change object) error { return out.send(object{"filesystem": change}) })
		if begun && !hint.Is(err, hint.TooLarge) {
			return s.cutOff(c, err)
		}
		return err
	})
	unary(s, filesystemService+"CreateWatcher", s.createWatcher)
	unary(s, filesystemService+"GetWatcherEvents", func(c call, in struct{ WatcherID string }) (object, error) {
		w, err := s.watchers.find(c.Name, in.WatcherID)
		if err != nil {
			return nil, err
		}
		time.Sleep(settling)
		events, err := w.take()
		if err != nil {
			s.watchers.remove(in.WatcherID)
		}
		return object{"events": events}, err
	})
	unary(s, filesystemService+"RemoveWatcher", func(c call, in struct{ WatcherID string }) (object, error) {
		_, err := s.watchers.find(c.Name, in.WatcherID)
		if err == nil {
			s.watchers.remove(in.WatcherID)
		}
		return object{}, err
	})
}

// watcher holds the events of a watch for a client that polls. It does not outlive hutchd.
type watcher struct {
	sandbox string
	stop    func()
	expiry  *time.Timer

	mu     sync.Mutex
	events []json.RawMessage
	size   int
	// failure is given once the events before it have been.
	failure error
}

type watchers struct {
	mu   sync.Mutex
	byID map[string]*watcher
}

func (s *server) createWatcher(c call, in watchRequest) (object, error) {
	ctx, stop := context.WithCancel(s.Closing)
	id, w := rand.Text(), &watcher{sandbox: c.Name, stop: stop}
	if err := s.watchers.add(id, w); err != nil {
		stop()
		return nil, err
	}
	begun := make(chan error, 1)
	tell := func(err error) {
		select {
		case begun <- err:
		default: // only the first counts
		}
	}
	go func() {
		err := in.watch(ctx, c.Files, func() error { tell(nil); return nil }, w.hold)
		tell(err)
		w.mu.Lock()
		w.failure = err
		w.mu.Unlock()
		if !hint.Is(err, hint.TooLarge) && err != errUnread { //nolint:errorlint // hold returns just this
			w.expiry.Reset(5 * time.Second) // its sandbox has stopped, so a poll may never come
		}
	}()
	var err error
	select {
	case err = <-begun:
	case <-c.ctx.Done():
	}
	if err = cmp.Or(err, c.ctx.Err()); err != nil {
		s.watchers.remove(id)
	}
	return object{"watcherId": id}, err
}

var errUnread = faultf(http.StatusTooManyRequests, "the watcher has ended with 2 MiB of events unread; make a new one, and poll it more often")

func (w *watcher) hold(change object) error {
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size += len(data); w.size > maxUnread {
		return errUnread
	}
	w.events = append(w.events, data)
	return nil
}

func (w *watcher) take() ([]json.RawMessage, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.events
	if w.events, w.size = nil, 0; len(events) == 0 {
		return []json.RawMessage{}, w.failure
	}
	return events, nil
}

func (all *watchers) add(id string, w *watcher) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byID) >= maxWatchers {
		return faultf(http.StatusTooManyRequests, "you have %d watchers; stop some", maxWatchers)
	}
	all.byID[id], w.expiry = w, time.AfterFunc(watcherPatience, func() { all.remove(id) })
	return nil
}

func (all *watchers) find(sandbox, id string) (*watcher, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byID[id]
	if w == nil || w.sandbox != sandbox {
		return nil, faultf(http.StatusNotFound, "there is no watcher %.40q; one ends after an hour without a poll, and when hutchd restarts", id)
	}
	w.expiry.Reset(watcherPatience)
	return w, nil
}

func (all *watchers) remove(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if w := all.byID[id]; w != nil {
		delete(all.byID, id)
		w.expiry.Stop()
		w.stop()
	}
}
