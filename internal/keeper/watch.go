package keeper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/hostpath"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/store"
	"github.com/hutch/hutch/internal/workspace"
)

const (
	pollInterval = 50 * time.Millisecond // only if inotify is used up
	socketsEvery = time.Second
)

// watcher keeps covers in force while the host, or the sandbox, changes what lies under them.
type watcher struct {
	plan    *plan
	covers  []cover
	anchors []*workspace.Anchor
	strays  []string // as last remembered
	// asleep ends the look for sockets, which is all that costs anything. changed says that it was set.
	asleep  atomic.Bool
	changed chan struct{}

	// looking guards skipped, which means that a look for sockets is owed.
	looking sync.Mutex
	skipped bool
}

var errMoved = errors.New("a protected path was moved")

// newWatcher must come before the wall, so that it holds what the wall will cover.
func (p *plan) newWatcher() (*watcher, error) {
	w := &watcher{plan: p, changed: make(chan struct{}, 1)}
	for _, c := range p.view.covers {
		inProject := p.project != "" && hostpath.Within(c.path, p.project) && c.kind == backend.Seal && c.role == stopIfMoved
		if inProject && p.mode != policy.Live || !inProject && len(p.view.mountsFor(c)) == 0 {
			continue // a private .git has no cover, but is as much in need of watching
		}
		anchor, err := workspace.Hold(p.view.baseOf(c.path), c.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			w.close()
			return nil, fmt.Errorf("watch %s: %w", c.path, err)
		}
		w.covers, w.anchors = append(w.covers, c), append(w.anchors, anchor)
	}
	return w, nil
}

func (w *watcher) setAsleep(asleep bool) {
	if w.asleep.Swap(asleep) != asleep {
		nudge(w.changed)
	}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// run returns when ctx ends, or with an error if the sandbox must. empty reports whether nothing runs in it.
func (w *watcher) run(ctx context.Context, wall backend.Coverer, empty func() bool) error {
	var changes <-chan struct{}
	var watch *workspace.Watch
	// A user has only so many instances of inotify.
	if len(w.anchors) > 0 {
		if watch, _ = workspace.NewWatch(); watch != nil {
			changes = watch.Changes
			defer watch.Close()
		}
	}
	for sockets := time.NewTimer(socketsEvery); ; {
		var poll <-chan time.Time
		if slices.ContainsFunc(w.anchors, func(a *workspace.Anchor) bool { return watch == nil || watch.Add(a) != nil }) {
			poll = time.After(map[bool]time.Duration{false: pollInterval, true: clockEvery}[w.asleep.Load()])
		}
		if err := w.check(wall); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changes:
		case <-poll:
		case <-w.changed:
			sockets.Reset(pollInterval)
		case <-sockets.C:
			if !w.asleep.Load() {
				sockets.Reset(socketsEvery)
			}
			if err := w.tick(wall, empty); err != nil {
				return err
			}
		}
	}
}

// tick waits while nothing could connect, since the list of sockets grows with every sandbox on the machine.
func (w *watcher) tick(wall backend.Coverer, empty func() bool) error {
	w.looking.Lock()
	defer w.looking.Unlock()
	if w.skipped = w.asleep.Load() || empty(); w.skipped {
		return nil
	}
	return w.coverSockets(wall)
}

// catchUp must come before a command starts.
func (w *watcher) catchUp(wall backend.Coverer) error {
	w.looking.Lock()
	defer w.looking.Unlock()
	if !w.skipped {
		return nil
	}
	err := w.coverSockets(wall)
	w.skipped = err != nil
	return err
}

func (w *watcher) coverSockets(wall backend.Coverer) error {
	for _, socket := range workspace.HostSockets() {
		if slices.Contains(w.plan.view.granted, socket) {
			continue
		}
		if err := w.cover(wall, socketCover(socket)); err != nil {
			return err
		}
	}
	return nil
}

// check looks at each anchor once. wall is nil when the sandbox has ended.
func (w *watcher) check(wall backend.Coverer) error {
	var failure error
	var strays []string
	for i, anchor := range w.anchors {
		switch c := w.covers[i]; {
		case !anchor.Changed():
		case c.role == stopIfMoved && wall != nil:
			return errMoved
		case c.role == stopIfMoved:
			failure = errors.Join(failure, hint.Wrap(
				fmt.Errorf("%s was moved or replaced while the sandbox ran, so the sandbox was stopped: %s", c.path, anchor.Restore()),
				"if you did not do that, the sandbox did: look over the project before you run anything in it"))
		default:
			if anchor.Renew(); wall != nil {
				failure = errors.Join(failure, w.cover(wall, c))
			}
		}
		if w.covers[i].role == coverAndFollow {
			strays = append(strays, anchor.Strays()...)
		}
	}
	return errors.Join(failure, w.remember(strays))
}

// remember keeps moved files masked in later runs. In this one, a mask moves with its file.
func (w *watcher) remember(strays []string) error {
	if w.plan.project == "" || len(strays) == 0 || slices.Equal(strays, w.strays) {
		return nil
	}
	w.strays = strays
	return w.plan.host.Store.UpdateProject(w.plan.project, func(known *store.Project) bool {
		known.Masked = hostpath.Names(append(stillThere(known.Masked), strays...))
		return true
	})
}

func (w *watcher) cover(wall backend.Coverer, c cover) error {
	for _, mount := range w.plan.view.mountsFor(c) {
		if err := wall.Cover(mount); err != nil {
			return fmt.Errorf("the sandbox was stopped, since %s could not be protected: %w", c.path, err)
		}
	}
	return nil
}

func (w *watcher) close() {
	for _, anchor := range w.anchors {
		anchor.Close()
	}
}
