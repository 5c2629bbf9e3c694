package keeper

import (
	"fmt"
	"time"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/policy"
	"github.com/hutch/hutch/internal/review"
	"github.com/hutch/hutch/internal/work"
)

// beginWork makes what the wall will mount. A copy or a checkpoint must be whole before that.
func (l *life) beginWork() error {
	w := l.plan.work
	l.hasWork = w != nil && (w.Resumed() || l.plan.task != nil)
	if err := l.plan.makeFolders(); err != nil {
		return hint.Wrap(fmt.Errorf("prepare the sandbox's folders: %w", err), "free some space, or set HUTCH_HOME to another folder")
	}
	if w == nil || len(w.Pairs) == 0 || l.hasWork {
		return nil
	}
	if err := w.Create(); err != nil {
		return err
	}
	if l.hasWork = true; !w.Snapshot {
		return nil
	}
	slow := time.AfterFunc(time.Second, func() {
		if l.atTerminal {
			l.notify("reading the project's files")
		}
	})
	defer slow.Stop()
	err := w.Fill()
	if err != nil {
		_, _ = l.endWork()
	}
	return err
}

// fillWorkAside does what beginWork has left, while the wall is built.
func (l *life) fillWorkAside() <-chan error {
	filled := make(chan error, 1)
	if l.hasWork && !l.plan.work.Snapshot {
		go func() { filled <- l.plan.work.Fill() }()
	} else {
		filled <- nil
	}
	return filled
}

// catchUp carries commits both ways now.
func (l *life) catchUp() {
	if l.hasWork {
		l.plan.work.CatchUp()
	}
}

// touched flags what has changed in a live project since a command began.
func (l *life) touched(fileClock int64, began time.Time) []review.Flag {
	if w := l.plan.work; w != nil && w.Mode == policy.Live {
		return w.Touched(fileClock, time.Since(began))
	}
	return nil
}

// endWork keeps what the sandbox has done, once nothing runs in it, and reports whether that waits for the user.
func (l *life) endWork() (waiting bool, err error) {
	if !l.hasWork || l.plan.task != nil {
		return false, nil
	}
	w := l.plan.work
	defer w.Close()
	if l.began.IsZero() {
		l.hasWork = false
		w.Abandon()
		return false, nil
	}
	notices, err := w.Finish()
	for _, notice := range notices {
		l.notify(notice)
	}
	return w.State == work.Waiting || w.State == work.Held, err
}
