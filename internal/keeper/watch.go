package keeper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/backend"
	"github.com/hutch/hutch/internal/hint"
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
}

var errMoved = errors.New("a protected path was moved")

// newWatcher must come before the wall, so that it holds what the wall will cover.
func (p *plan) newWatcher() (*watcher, error) {
	w := &watcher{plan: p}
	for _, c := range p.view.covers {
		if len(p.view.mountsFor(c)) == 0 {
			continue
		}
		anchor, err := workspace.Hold(c.path)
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

// run returns when ctx ends, or with an error if the sandbox must.
func (w *watcher) run(ctx context.Context, wall backend.Coverer) error {
	var changes <-chan struct{}
	var poll <-chan time.Time
	if len(w.anchors) > 0 {
		var stop func()
		var err error
		if changes, stop, err = workspace.Watch(w.anchors); err == nil {
			defer stop()
		} else {
			poll = time.Tick(pollInterval)
		}
	}
	for sockets := time.Tick(socketsEvery); ; {
		if err := w.check(wall); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changes:
		case <-poll:
		case <-sockets:
			for _, socket := range workspace.HostSockets() {
				if slices.Contains(w.plan.view.granted, socket) {
					continue
				}
				if err := w.cover(wall, socketCover(socket)); err != nil {
					return err
				}
			}
		}
	}
}

// check looks at each anchor once. wall is nil when the sandbox has ended.
func (w *watcher) check(wall backend.Coverer) error {
	var failure error
	for i, anchor := range w.anchors {
		if !anchor.Changed() {
			continue
		}
		c := w.covers[i]
		if c.role == stopIfMoved {
			if wall != nil {
				return errMoved
			}
			failure = errors.Join(failure, hint.Wrap(
				fmt.Errorf("%s was moved or replaced while the sandbox ran, so the sandbox was stopped: %s", c.path, anchor.Restore()),
				"if you did not do that, the sandbox did: look over the project before you run anything in it"))
			continue
		}
		moved := anchor.Whereabouts()
		anchor.Renew()
		if wall != nil {
			failure = errors.Join(failure, w.cover(wall, c))
		}
		if moved != "" && moved != c.path && c.role == coverAndFollow && w.plan.project != "" {
			failure = errors.Join(failure, w.follow(i, moved))
		}
	}
	return failure
}

// follow keeps a masked file masked under its new name, in this run and in later ones.
func (w *watcher) follow(i int, moved string) error {
	if anchor, err := workspace.Hold(moved); err == nil {
		c := w.covers[i]
		c.path = moved
		w.covers, w.anchors = append(w.covers, c), append(w.anchors, anchor)
	}
	return w.plan.host.Store.UpdateProject(w.plan.project, func(known *store.Project) bool {
		known.Masked = store.Paths(append(store.Strings(known.Masked), moved))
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
